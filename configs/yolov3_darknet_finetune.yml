# YOLOv3-DarkNet53 on your own set (--data), from PaddleDetection's COCO weights.
_BASE_: [_base_/sample_set.yml, _base_/darknet53.yml, _base_/stock_reader.yml, _base_/short_schedule.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/yolov3_darknet53_270e_coco.pdparams
image_size: 416
epoch: 50

YOLOv3Head:
  prior_prob: 0.01

LearningRate:
  base_lr: 0.0001
