# The CVRP's policy that ships in the package: it goes on from the weights of cvrp50.yaml, and
# learns other sizes, layouts and capacities. `make pretrained-cvrp` trains and installs it.
problem: cvrp
seed_everything: 1
# The instances' costs differ widely in spread, which GRPO evens out.
estimator:
  class_path: GRPO
  init_args: {k: 32, eps: 0.01}
model:
  learning_rate: 0.002
  entropy_bonus: 0.2
  scored_share: 0.08
data:
  num_customers: [30, 70]
  layout: mixed
  batch_size: 22
  steps_per_epoch: 1000
  val_size: 100
trainer:
  accelerator: cpu
  devices: 2
  max_time: {minutes: 10}
