# PaddleDetection's 270-epoch recipe on COCO, from an ImageNet backbone.
_BASE_: [_base_/coco.yml, _base_/darknet53.yml, _base_/stock_reader.yml, _base_/schedule_270e.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/pretrained/DarkNet53_pretrained.pdparams
