# What the PicoDet and PP-YOLOE examples share.
TrainReader:
  sample_transforms:
    - FastDecode: {}
    - FastRandomDistort: {}
    - FastRandomCrop: {}
    - FastRandomFlip: {}
  batch_transforms:
    - FastBatchRandomResize: {target_size: [416], keep_ratio: false, interp: 1}
    - FastNormalizeImage: {}
    - FastPermute: {}
    - FastPadGT: {}
