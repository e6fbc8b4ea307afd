# The one for a small set and no GPU: PicoDet-XS, from COCO weights.
_BASE_: [_base_/finetune.yml, _base_/pico_head.yml]
architecture: PicoDet
pretrain_weights: https://paddledet.bj.bcebos.com/models/picodet_xs_320_coco_lcnet.pdparams
auto_size: {in_one_minute: 340}

LCNet: {scale: 0.35, freeze_at: 1}
LCPAN: {out_channels: 96, num_features: 4}
PicoFeat: {feat_in: 96, feat_out: 96, num_convs: 2, num_fpn_stride: 4, use_se: true}
PicoHeadV2: {feat_in_chan: 96, nms: MultiClassNMS}
