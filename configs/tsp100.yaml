# 100 cities on two cores, one process on each.
estimator:
  class_path: LeaveOneOut
  init_args: {k: 24}
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 6, feed_forward: 96, edge_network: true}
  learning_rate: 0.005
  scored_share: 0.08
data:
  num_cities: 100
  grow_from: 20
  batch_size: 8
  steps_per_epoch: 1450
trainer:
  accelerator: cpu
  devices: 2
  max_steps: 2900
