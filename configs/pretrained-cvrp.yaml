# The CVRP's policy that ships in the package. `make pretrained-cvrp` trains and installs it.
problem: cvrp
# The instances' costs differ widely in spread, which GRPO evens out.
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
  num_customers: [30, 70]
  grow_from: 18
  layout: mixed
  batch_size: 14
  steps_per_epoch: 2000
  val_size: 100
trainer:
  accelerator: cpu
  devices: 1
  max_steps: 18500
