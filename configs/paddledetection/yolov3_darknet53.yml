# For PaddleDetection's own tools/train.py: YOLOv3-DarkNet53 with ppdet_yolo's ops and layers.
# Set the data sets, and see docs/paddledetection.md.
plugin: !!python/name:ppdet_yolo.plugin.install
_BASE_: [run.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/pretrained/DarkNet53_pretrained.pdparams
weights: output/yolov3_darknet53/model_final

YOLOv3:
  backbone: FastDarkNet
  neck: FastYOLOv3FPN
  yolo_head: FastYOLOv3Head
  post_process: BBoxPostProcess

FastYOLOv3Head:
  loss: FastYOLOv3Loss

BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.005, downsample_ratio: 32, clip_bbox: true}
  nms: {name: MultiClassNMS, score_threshold: 0.01, nms_threshold: 0.45, nms_top_k: 1000, keep_top_k: 100}

TrainReader:
  sample_transforms:
    - FastDecode: {}
    - FastMixup: {alpha: 1.5, beta: 1.5}
    - FastRandomDistort: {}
    - FastRandomExpand: {fill_value: [123.675, 116.28, 103.53]}
    - FastRandomCrop: {}
    - FastRandomFlip: {}
  batch_transforms:
    - FastBatchRandomResize: {target_size: [320, 352, 384, 416, 448, 480, 512, 544, 576, 608], random_interp: true, keep_ratio: false}
    - FastNormalizeBox: {}
    - FastPadBox: {}
    - FastBboxXYXY2XYWH: {}
    - FastNormalizeImage: {}
    - FastPermute: {}
    - FastGt2YoloTarget:
        anchors: [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]]
        anchor_masks: [[6, 7, 8], [3, 4, 5], [0, 1, 2]]
        downsample_ratios: [32, 16, 8]
  mixup_epoch: 250
