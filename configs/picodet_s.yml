_BASE_: [picodet_xs.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/picodet_s_416_coco_lcnet.pdparams
auto_size: {in_one_minute: 300}

LCNet: {scale: 0.75}
