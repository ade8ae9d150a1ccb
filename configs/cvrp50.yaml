# 50 customers on two cores, one process on each. The whole command takes under 30 minutes.
problem: cvrp
estimator:
  class_path: GRPO
  init_args: {k: 40, eps: 0.01}
model:
  policy:
    class_path: RoutePolicy
    init_args: {layers: 7, feed_forward: 96}
  learning_rate: 0.006
  entropy_bonus: 0.8
  scored_share: 0.07
data:
  num_customers: 50
  grow_from: 20
  batch_size: 16
  steps_per_epoch: 1500
trainer:
  accelerator: cpu
  devices: 2
  max_time: {minutes: 29, seconds: 40}
