# For PaddleDetection's own tools/train.py: the redesigned YOLOv1, in its YOLOv3 architecture.
# Set the data sets, and see docs/paddledetection.md.
plugin: !!python/name:ppdet_yolo.plugin.install
_BASE_: [run.yml]
pretrain_weights: null
weights: output/yolov1_r18/model_final

YOLOv3:
  backbone: FastResNet
  neck: SPPF
  yolo_head: YOLOv1Head
  post_process: FastBBoxPostProcess

FastResNet: {depth: 18, layout: timm, return_idx: [3], freeze_at: -1, freeze_norm: false}

FastBBoxPostProcess:
  decode: YOLOv1Box
  nms: {name: FastMultiClassNMS, score_threshold: 0.01, nms_threshold: 0.5}

TrainReader:
  sample_transforms:
    - FastDecode: {}
    - FastRandomDistort: {hue: [-0.1, 0.1, 0.5]}
    - FastRandomCrop: {}
    - FastRandomFlip: {}
  batch_transforms:
    - FastBatchRandomResize: {target_size: [416], keep_ratio: false, interp: 1}
    - FastNormalizeImage: {}
    - FastPermute: {}
    - Gt2YoloV1Target: {}
