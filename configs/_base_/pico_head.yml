PicoHeadV2:
  conv_feat: PicoFeat
  reg_max: 7
  cell_offset: 0.5
  static_assigner_epoch: 0  # the model's own boxes choose its targets from the start
  assigner: TaskAlignedAssigner
  loss_dfl: {name: DistributionFocalLoss, loss_weight: 0.5}
  loss_bbox: {name: GIoULoss, loss_weight: 2.5}
  clip_bbox: true
