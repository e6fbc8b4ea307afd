# Fine-tunes a Darknet model: -o pretrain_weights=MODEL.weights, with MODEL.cfg beside it.
# The cfg gives the layers, anchors and size. Evaluating a .weights file uses these settings too.
_BASE_: [_base_/mosaic_reader.yml, _base_/short_schedule.yml]
architecture: YOLOv3
norm_type: sync_bn
image_size: null
epoch: 50

YOLOv3:
  backbone: DarknetGraph
  neck: null
  yolo_head: YOLOv3Head
  post_process: BBoxPostProcess

YOLOv3Head:
  prior_prob: 0.01
  loss: YOLOv3Loss

YOLOv3Loss:
  iou_loss: IouLoss

IouLoss: {ciou: true, loss_square: false}

BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.005}
  nms: {name: MultiClassNMS, score_threshold: 0.01, nms_threshold: 0.45, keep_top_k: 100}

EvalReader:
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: 320, keep_ratio: false, interp: 1}
    - NormalizeImage: {}
    - Permute: {}

LearningRate:
  base_lr: 0.002
