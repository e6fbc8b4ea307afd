# yolov3_lite with YOLOv3's anchors and outputs, for programs that decode those. It learns more slowly.
_BASE_: yolov3_lite.yml

YOLOv3:
  yolo_head: YOLOv3Head

YOLOv3Head:
  anchors: auto
  anchor_masks: [[2], [1], [0]]
  prior_prob: 0.01
  loss: AlignedYOLOLoss

TaskAlignedAssigner: {topk: 5, beta: 2}

BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.001}
  nms: {nms_threshold: 0.45}
