# 100 customers on two cores, one process on each, for an hour.
problem: cvrp
estimator:
  class_path: GRPO
  init_args: {k: 24, eps: 0.01}
model:
  policy:
    class_path: RoutePolicy
    init_args: {layers: 5}
  learning_rate: 0.005
  entropy_bonus: 0.5
  scored_share: 0.1
data:
  num_customers: 100
  grow_from: 20
  batch_size: 10
  steps_per_epoch: 2000
trainer:
  accelerator: cpu
  devices: 2
  max_time: {hours: 1}
