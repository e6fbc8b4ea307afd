# PP-YOLOE+ from COCO weights: more accurate than PicoDet, for a GPU or for hours on a CPU.
_BASE_: [_base_/finetune.yml]
architecture: PPYOLOE
pretrain_weights: https://paddledet.bj.bcebos.com/models/ppyoloe_plus_crn_s_80e_coco.pdparams
depth_mult: 0.33
width_mult: 0.5
auto_size: {in_one_minute: 220}

CSPResNet: {use_large_stem: true, use_alpha: true, freeze_at: 1}
CustomCSPPAN: {out_channels: [768, 384, 192], act: swish, spp: true}

PPYOLOEHead:
  static_assigner_epoch: 0  # the pretrained boxes are good enough to assign by
  assigner: TaskAlignedAssigner
  nms: MultiClassNMS
  clip_bbox: true

TrainReader:
  batch_size: 8
  batch_transforms: {NormalizeImage: {norm_type: none}}

EvalReader:
  sample_transforms: {NormalizeImage: {norm_type: none}}

# Its filters have some twenty times as many weights as PicoDet's, and Adam moves each by the rate.
LearningRate:
  base_lr: 0.0005
