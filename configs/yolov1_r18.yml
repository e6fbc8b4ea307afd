# The redesigned YOLOv1 on an ImageNet ResNet-18: on the sample set, or on yours with --data.
_BASE_: [_base_/sample_set.yml, _base_/mosaic_reader.yml, _base_/short_schedule.yml]
architecture: YOLOv3  # the one class that joins a backbone, a neck and a head
pretrain_weights: timm/resnet18.a1_in1k
norm_type: sync_bn
epoch: 30

YOLOv3:
  backbone: ResNet
  neck: SPPF
  yolo_head: YOLOv1Head
  post_process: BBoxPostProcess

ResNet:
  depth: 18
  layout: timm
  return_idx: [3]
  freeze_at: 1
  # timm's weights are ten times as large as fresh ones, and AdamW's steps do not grow with them.
  lr_mult_list: [10, 10, 10, 10]

YOLOv1Head:
  channels: 128

freeze_norm: false

YOLOv1Loss: {obj_weight: 1.0, cls_weight: 1.0, box_weight: 5.0}

BBoxPostProcess:
  decode: {name: YOLOv1Box}
  nms: {name: MultiClassNMS, score_threshold: 0.01, nms_threshold: 0.5, nms_top_k: 1000, keep_top_k: 100}

LearningRate:
  base_lr: 0.003

OptimizerBuilder:
  optimizer: {beta1: 0.8}

TrainReader:
  batch_size: 4
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 1}
    - NormalizeImage: {}
    - Permute: {}
    - Gt2YoloV1Target: {}
