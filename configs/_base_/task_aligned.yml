# Short runs of a head that assigns its own targets. docs/models.md gives the reasons.
_BASE_: [sample_set.yml, mosaic_reader.yml, short_schedule.yml]
norm_type: sync_bn
filter_rms: 0.1
amp: cpu
image_size: auto

TrainReader:
  sample_transforms:
    Mosaic: {on_objects: true, scale: [0.75, 1.35]}
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 1}
    - NormalizeImage: {}
    - Permute: {}
    - PadGT: {}
  balance_classes: true

TaskAlignedAssigner: {topk: 10, alpha: 0.5, beta: 4}
