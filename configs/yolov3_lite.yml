# An ImageNet MobileNetV3 from the model hub, a narrow neck, and a head that learns boxes quickly.
_BASE_: [_base_/task_aligned.yml, _base_/pico_head.yml]
architecture: YOLOv3
pretrain_weights: timm/mobilenetv3_large_100.ra_in1k
auto_size: {object_pixels: 32, smallest: 224, largest: 640, in_one_minute: 280, grow_from: 0.6}

YOLOv3:
  backbone: MobileNetV3
  neck: LiteFPN
  yolo_head: PicoHeadV2
  post_process: BBoxPostProcess

MobileNetV3:
  model_name: large
  freeze_at: 1  # the early stages cost the most, and have the least to learn

PicoFeat: {num_convs: 0}  # the neck's layers serve, and new towers would only slow learning
PicoHeadV2: {feat_in_chan: 64, use_align_head: false}

BBoxPostProcess:
  nms:
    name: MultiClassNMS
    score_threshold: 0.005
    nms_threshold: 0.5
    nms_top_k: 1000
    keep_top_k: 100
    vote_threshold: 0.65  # several cells learn each object, and their mean is better than the best

TrainReader:
  sample_transforms:
    Mosaic: {enable_mixup: true, mixup_prob: 0.4}
  mixup_after: 30  # mixup slows learning, and pays only once the images are known by heart
  batch_size: 8
  mosaic_epoch: 80
  grow_epoch: 67

LearningRate:
  base_lr: 0.006

OptimizerBuilder:
  optimizer: {type: Muon}
  lr_mult: {backbone: 0.25}
