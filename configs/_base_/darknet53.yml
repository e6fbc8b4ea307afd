# YOLOv3 on Darknet-53, as PaddleDetection publishes it.
architecture: YOLOv3
norm_type: sync_bn

YOLOv3:
  backbone: DarkNet
  neck: YOLOv3FPN
  yolo_head: YOLOv3Head
  post_process: BBoxPostProcess

# The head's anchors default to COCO's. Gt2YoloTarget and YOLOBox follow the head and the loss.
YOLOv3Head:
  loss: YOLOv3Loss

YOLOv3Loss:
  ignore_thresh: 0.7
  label_smooth: false

BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.005}
  nms: {name: MultiClassNMS, score_threshold: 0.01, nms_threshold: 0.45, nms_top_k: 1000, keep_top_k: 100}
