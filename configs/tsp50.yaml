# 50 cities on two cores, one process on each.
# On larger instances two samples are rarely the same tour, so the cheaper sampler serves.
estimator: LeaveOneOut
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 5}
  learning_rate: 0.005
data:
  num_cities: 50
  grow_from: 20
  batch_size: 24
  steps_per_epoch: 1000
trainer:
  accelerator: cpu
  devices: 2
  max_steps: 5000
