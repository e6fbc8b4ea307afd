# YOLOv4 from scratch: on the sample set in minutes, or on yours with --data.
_BASE_: [_base_/sample_set.yml, _base_/darknet53.yml, _base_/mosaic_reader.yml, _base_/short_schedule.yml]
image_size: auto
epoch: 5

YOLOv3:
  backbone: CSPDarkNet53
  neck: YOLOv4PAN

CSPDarkNet53:
  zero_init_residual: true

YOLOv3Head:
  anchors: auto
  prior_prob: 0.01

YOLOv3Loss:
  scale_x_y: [1.05, 1.1, 1.2]
  iou_loss: IouLoss

IouLoss: {ciou: true, loss_square: false}

TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [608], keep_ratio: false, interp: 1}
    - NormalizeBox: {}
    - PadBox: {}
    - BboxXYXY2XYWH: {}
    - NormalizeImage: {}
    - Permute: {}
    - Gt2YoloTarget: {iou_thresh: 0.213}
