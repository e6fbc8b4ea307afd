# AdamW on a cosine, for runs of minutes. A new `epoch`, or --minutes, stretches all of it.
epoch: 100
snapshot_epoch: 10
use_ema: true

LearningRate:
  base_lr: 0.001
  schedulers:
    - !CosineDecay {max_epochs: 100, min_lr_ratio: 0.02}
    - !LinearWarmup {steps: 50, start_factor: 0.05}

OptimizerBuilder:
  optimizer: {type: AdamW, weight_decay: 0.05, beta2: 0.99}

TrainReader:
  mixup_epoch: 30
  mosaic_epoch: 85
