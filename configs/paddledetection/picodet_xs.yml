# For PaddleDetection's own tools/train.py: PicoDet-XS with ppdet_yolo's ops and layers.
# Set the data sets, and see docs/paddledetection.md.
plugin: !!python/name:ppdet_yolo.plugin.install
_BASE_: [run.yml, anchor_free_reader.yml]
architecture: PicoDet
pretrain_weights: https://paddledet.bj.bcebos.com/models/picodet_xs_320_coco_lcnet.pdparams
weights: output/picodet_xs/model_final

PicoDet:
  backbone: FastLCNet
  neck: FastLCPAN
  head: FastPicoHeadV2

FastLCNet: {scale: 0.35}
FastLCPAN: {out_channels: 96, num_features: 4}

FastPicoHeadV2:
  conv_feat: {name: FastPicoFeat, feat_in: 96, feat_out: 96, num_fpn_stride: 4, use_se: true}
  reg_max: 7
  cell_offset: 0.5
  loss_dfl: {name: FastDistributionFocalLoss, loss_weight: 0.5}
  loss_bbox: {name: FastGIoULoss, loss_weight: 2.5}
  nms: {name: FastMultiClassNMS, score_threshold: 0.025, nms_threshold: 0.6}
