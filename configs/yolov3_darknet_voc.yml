# PaddleDetection's 270-epoch recipe on Pascal VOC, from its COCO weights.
_BASE_: [_base_/voc.yml, _base_/darknet53.yml, _base_/stock_reader.yml, _base_/schedule_270e.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/yolov3_darknet53_270e_coco.pdparams
