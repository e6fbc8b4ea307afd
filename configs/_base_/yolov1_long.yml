# YOLOv1 on a large set, with the SSD augmentation and Momentum.
_BASE_: ../yolov1_r18.yml
image_size: 416
cache_mb: 0
epoch: 150
snapshot_epoch: 5

ResNet: {freeze_at: -1, lr_mult_list: [1, 1, 1, 1]}
YOLOv1Head: {channels: 512}

TrainReader:
  sample_transforms:
    - Decode: {}
    - RandomDistort: {hue: [-0.1, 0.1, 0.5], brightness: [-32, 32, 0.5]}
    - RandomExpand: {ratio: 2.0, fill_value: [123.675, 116.28, 103.53]}
    - RandomCrop: {}
    - RandomFlip: {}
  batch_size: 16

LearningRate:
  base_lr: 0.01
  reference_batch_size: 64
  schedulers:
    - !CosineDecay {max_epochs: 150, min_lr_ratio: 0.01}
    - !LinearWarmup {epochs: 1, start_factor: 0.01}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.937}
  regularizer: {type: L2, factor: 0.0005}
  clip_grad_by_norm: 10
