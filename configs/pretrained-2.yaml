# The second stage of `make pretrained`, on the weights of pretrained.yaml: a wider range of sizes,
# and fewer regions.
seed_everything: 1
estimator:
  class_path: LeaveOneOut
  init_args: {k: 32}
model:
  learning_rate: 0.002
  entropy_bonus: 0.6
  scored_share: 0.08
data:
  num_cities: [17, 120]
  regions: 0.18
  layout: mixed
  batch_size: 20
  steps_per_epoch: 2000
  val_size: 200
trainer:
  accelerator: cpu
  devices: 2
  max_time: {minutes: 62}
