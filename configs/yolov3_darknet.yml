# YOLOv3-DarkNet53 from scratch: on the sample set in minutes, or on yours with --data.
_BASE_: [_base_/sample_set.yml, _base_/darknet53.yml, _base_/stock_reader.yml, _base_/short_schedule.yml]
image_size: auto
epoch: 5

DarkNet:
  zero_init_residual: true

YOLOv3Head:
  anchors: auto
  prior_prob: 0.01

# The published ops, made milder, because a short run has no time to learn through them.
TrainReader:
  sample_transforms:
    - Decode: {}
    - Mixup: {alpha: 1.5, beta: 1.5}
    - RandomDistort: {hue: [-0.05, 0.05, 0.5], saturation: [0.7, 1.3, 0.5], contrast: [0.7, 1.3, 0.5]}
    - RandomExpand: {ratio: 1.4, fill_value: [123.675, 116.28, 103.53]}
    - RandomCrop: {scaling: [0.7, 1.0], aspect_ratio: [0.8, 1.25]}
    - RandomFlip: {}
  mixup_epoch: 0.5
