# The network and recipe of "Attention, learn to solve routing problems!" (Kool et al., 2019).
estimator:
  class_path: GreedyRollout
  init_args: {k: 1, challenge_size: 10000}
model:
  policy: AttentionModel
  optimizer: adam
  learning_rate: 0.0001
  schedule: constant
  entropy_bonus: 0
  max_grad_norm: 1
data:
  num_cities: 20
  batch_size: 512
  steps_per_epoch: 2500
  val_size: 10000
trainer:
  devices: 1
  max_epochs: 100
