# 20 customers on two cores, one process on each. The whole command takes under 5 minutes.
problem: cvrp
estimator:
  class_path: GRPO
  init_args: {k: 48, eps: 0.01}
model:
  policy:
    class_path: RoutePolicy
    init_args: {layers: 6, feed_forward: 96}
  learning_rate: 0.008
  entropy_bonus: 0.8
  scored_share: 0.1
data:
  num_customers: 20
  batch_size: 32
  steps_per_epoch: 1000
trainer:
  accelerator: cpu
  devices: 2
  max_time: {minutes: 4, seconds: 45}
