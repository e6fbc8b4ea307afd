# For PaddleDetection's own tools/train.py: PP-YOLOE+ s with ppdet_yolo's ops and layers.
# Set the data sets, and see docs/paddledetection.md.
plugin: !!python/name:ppdet_yolo.plugin.install
_BASE_: [run.yml, anchor_free_reader.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/ppyoloe_plus_crn_s_80e_coco.pdparams
weights: output/ppyoloe_s/model_final
depth_mult: 0.33
width_mult: 0.5

YOLOv3:
  backbone: FastCSPResNet
  neck: FastCustomCSPPAN
  yolo_head: FastPPYOLOEHead
  post_process: null

FastCSPResNet: {use_large_stem: true, use_alpha: true}
FastCustomCSPPAN: {out_channels: [768, 384, 192], act: swish, spp: true}

FastPPYOLOEHead:
  nms: {name: FastMultiClassNMS, score_threshold: 0.01, nms_threshold: 0.7, keep_top_k: 300}

TrainReader:
  batch_transforms:
    - FastBatchRandomResize: {target_size: [416], keep_ratio: false, interp: 1}
    - FastNormalizeImage: {norm_type: none}
    - FastPermute: {}
    - FastPadGT: {}

EvalReader: &resized
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [416, 416], keep_ratio: false, interp: 2}
    - NormalizeImage: {mean: [0, 0, 0], std: [1, 1, 1], norm_type: none}
    - Permute: {}

TestReader: *resized
