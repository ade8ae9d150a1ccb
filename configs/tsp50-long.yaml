# 50 cities in under 30 minutes on two cores, one process on each.
estimator:
  class_path: LeaveOneOut
  init_args: {k: 32}
model:
  policy:
    class_path: CompactPolicy
    init_args: {width: 80, layers: 8, feed_forward: 128, edge_network: true}
  learning_rate: 0.003
  scored_share: 0.08
data:
  num_cities: 50
  grow_from: 25
  batch_size: 18
  steps_per_epoch: 3000
trainer:
  accelerator: cpu
  devices: 2
  max_time: {minutes: 27}
