# 50 customers on two cores, one process on each. The whole command takes under 30 minutes.
problem: cvrp
estimator:
  class_path: GRPO
  init_args: {k: 24, eps: 0.01}
model:
  policy:
    class_path: RoutePolicy
    init_args: {layers: 5}
  learning_rate: 0.006
  entropy_bonus: 0.5
  scored_share: 0.12
data:
  num_customers: 50
  grow_from: 20
  batch_size: 12
  steps_per_epoch: 2500
trainer:
  accelerator: cpu
  devices: 2
  max_time: {minutes: 29, seconds: 40}
