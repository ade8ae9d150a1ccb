# The last stage of `make pretrained`, on the weights of pretrained-2.yaml: more large instances.
seed_everything: 2
estimator:
  class_path: LeaveOneOut
  init_args: {k: 32}
model:
  learning_rate: 0.0007
  entropy_bonus: 0.25
  scored_share: 0.08
data:
  num_cities: [19, 140]
  regions: 0.12
  layout: mixed
  batch_size: 20
  steps_per_epoch: 2000
  val_size: 200
trainer:
  accelerator: cpu
  devices: 2
  max_time: {minutes: 30}
