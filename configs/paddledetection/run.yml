# What the examples share. All of it is PaddleDetection's own.
architecture: YOLOv3
use_gpu: false
log_iter: 20
save_dir: output
snapshot_epoch: 5
worker_num: 2
metric: COCO
num_classes: 80

TrainDataset: !COCODataSet
  dataset_dir: dataset/coco
  image_dir: train2017
  anno_path: annotations/instances_train2017.json
  data_fields: [image, gt_bbox, gt_class, is_crowd]

EvalDataset: !COCODataSet
  dataset_dir: dataset/coco
  image_dir: val2017
  anno_path: annotations/instances_val2017.json

TestDataset: !ImageFolder
  dataset_dir: dataset/coco
  anno_path: annotations/instances_val2017.json

TrainReader: {batch_size: 8, shuffle: true, drop_last: true}

EvalReader: &resized
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [416, 416], keep_ratio: false, interp: 2}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], is_scale: true}
    - Permute: {}
  batch_size: 1

TestReader: *resized

epoch: 270

LearningRate:
  base_lr: 0.000125
  schedulers:
    - !PiecewiseDecay {gamma: 0.1, milestones: [216, 243]}
    - !LinearWarmup {start_factor: 0.0, steps: 4000}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 0.0005}
