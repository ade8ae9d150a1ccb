# The default recipe, written out: what `tourgrad fit` does with no arguments.
estimator:
  class_path: WithoutReplacement
  init_args: {k: 16, variant: normalized}
model:
  policy:
    class_path: CompactPolicy
    init_args: {width: 64, heads: 2, layers: 4, feed_forward: 128}
  optimizer: muon
  learning_rate: 0.01
  schedule: linear
  entropy_bonus: 1.0
data:
  num_cities: 20
  batch_size: 64
  steps_per_epoch: 250
trainer:
  max_steps: 2000
