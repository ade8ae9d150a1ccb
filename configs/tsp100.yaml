# 100 cities on two cores, one process on each.
estimator:
  class_path: GRPO
  init_args: {k: 24}
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 6, feed_forward: 96}
  learning_rate: 0.005
  scored_share: 0.08
data:
  num_cities: 100
  grow_from: 20
  batch_size: 8
  steps_per_epoch: 725
trainer:
  accelerator: cpu
  devices: 2
  max_steps: 2900
