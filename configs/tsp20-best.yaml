# 20 cities on two cores, one process on each.
estimator:
  class_path: LeaveOneOut
  init_args: {k: 28}
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 7, feed_forward: 96, edge_network: true}
  learning_rate: 0.006
  scored_share: 0.15
data:
  num_cities: 20
  batch_size: 24
  steps_per_epoch: 1400
trainer:
  accelerator: cpu
  devices: 2
  max_steps: 2800
