# The published YOLOv3 augmentation. `image_size` replaces the sizes here with one.
TrainReader:
  sample_transforms:
    - Decode: {}
    - Mixup: {alpha: 1.5, beta: 1.5}
    - RandomDistort: {}
    - RandomExpand: {fill_value: [123.675, 116.28, 103.53]}
    - RandomCrop: {}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize:
        target_size: [320, 352, 384, 416, 448, 480, 512, 544, 576, 608]
        random_interp: true
        keep_ratio: false
    - NormalizeBox: {}
    - PadBox: {}
    - BboxXYXY2XYWH: {}
    - NormalizeImage: {}
    - Permute: {}
    - Gt2YoloTarget: {}
  batch_size: 8
  shuffle: true
  drop_last: true

EvalReader:
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [608, 608], keep_ratio: false, interp: 2}
    - NormalizeImage: {}
    - Permute: {}
  batch_size: 8
