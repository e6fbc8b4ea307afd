# Cheap, mild augmentation for short runs. `image_size` sets every size here.
image_size: 320
cache_mb: 1024

TrainReader:
  sample_transforms:
    - Decode: {reduce_to: 320}
    - Mosaic: {scale: [0.6, 1.3], degrees: [0, 0], shear: [0, 0], enable_mixup: false, keep_ratio: false}
    - RandomDistort: {hue: [-0.05, 0.05, 0.5], saturation: [0.7, 1.3, 0.5], contrast: [0.7, 1.3, 0.5], brightness: [-20, 20, 0.5]}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 1}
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
    - Decode: {reduce_to: 320}
    - Resize: {target_size: 320, keep_ratio: false, interp: 1}
    - NormalizeImage: {}
    - Permute: {}
  batch_size: 8
