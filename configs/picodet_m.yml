_BASE_: [picodet_xs.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/picodet_m_416_coco_lcnet.pdparams
auto_size: {in_one_minute: 230}

LCNet: {scale: 1.5}
LCPAN: {out_channels: 128}
PicoFeat: {feat_in: 128, feat_out: 128, num_convs: 4}
PicoHeadV2: {feat_in_chan: 128}

LearningRate:
  base_lr: 0.0015
