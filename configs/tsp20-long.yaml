# 20 cities in 5 minutes on two cores, one process on each.
estimator:
  class_path: LeaveOneOut
  init_args: {k: 32}
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 8, feed_forward: 96, edge_network: true}
  learning_rate: 0.005
  scored_share: 0.12
data:
  num_cities: 20
  batch_size: 32
  steps_per_epoch: 2000
trainer:
  accelerator: cpu
  devices: 2
  max_time: {seconds: 288}
