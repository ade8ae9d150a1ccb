# The default recipe, written out: what `tourgrad fit` does with no arguments. The rate and the
# entropy bonus are left to follow the optimiser and --init_weights.
estimator:
  class_path: WithoutReplacement
  init_args: {k: 16, variant: normalized}
model:
  policy:
    class_path: CompactPolicy
    init_args: {width: 64, heads: 2, layers: 4, feed_forward: 128}
  optimizer: muon
  schedule: linear
data:
  num_cities: 20
  batch_size: 64
  steps_per_epoch: 250
trainer:
  max_steps: 1100
