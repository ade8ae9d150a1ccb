# The policy that ships in the package. `make pretrained` trains and installs it.
# On larger instances two samples are rarely the same tour, so the cheaper sampler serves.
estimator: LeaveOneOut
model:
  policy:
    class_path: CompactPolicy
    init_args: {layers: 6}
  learning_rate: 0.004
data:
  num_cities: [15, 110]
  layout: mixed
  batch_size: 20
  steps_per_epoch: 2000
trainer:
  accelerator: cpu
  devices: 2
  max_steps: 16000
