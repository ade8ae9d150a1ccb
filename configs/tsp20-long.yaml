# 20 cities in 5 minutes on two cores, one process on each.
estimator:
  class_path: GRPO
  init_args: {k: 32}
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 7, feed_forward: 96}
  learning_rate: 0.005
  scored_share: 0.12
data:
  num_cities: 20
  batch_size: 32
  steps_per_epoch: 2000
trainer:
  accelerator: cpu
  devices: 2
  max_time: {seconds: 285}
