# 20 cities on two cores, one process on each.
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 5}
  learning_rate: 0.006
data:
  num_cities: 20
  batch_size: 48
  steps_per_epoch: 500
trainer:
  accelerator: cpu
  devices: 2
  max_steps: 3000
