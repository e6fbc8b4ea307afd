# What the recipes that start from a COCO detector share. docs/models.md gives the reasons.
_BASE_: [task_aligned.yml]
auto_size: {object_pixels: 32, smallest: 320, largest: 640, grow_from: 0.5}

TrainReader:
  batch_size: auto
  mosaic_epoch: 77
  grow_epoch: 80

LearningRate:
  base_lr: 0.002

OptimizerBuilder:
  lr_mult: {classes: 10}

MultiClassNMS:
  score_threshold: 0.025
  nms_threshold: 0.5
  nms_top_k: 1000
  keep_top_k: 100
  vote_threshold: 0.65
