# The published schedule. Its rate is for 8 GPUs of 8 images, and follows the batch that you use.
epoch: 270
snapshot_epoch: 5

LearningRate:
  base_lr: 0.001
  reference_batch_size: 64
  schedulers:
    - !PiecewiseDecay {gamma: 0.1, milestones: [216, 243]}
    - !LinearWarmup {steps: 4000, start_factor: 0}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 0.0005}

TrainReader:
  mixup_epoch: 250
