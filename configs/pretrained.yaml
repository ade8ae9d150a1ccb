# The first of three stages in which `make pretrained` trains the policy that ships in the package.
# On larger instances two samples are rarely the same tour, so the cheaper sampler serves.
estimator:
  class_path: LeaveOneOut
  init_args: {k: 24}
model:
  policy:
    class_path: CompactPolicy
    init_args:
      width: 80
      layers: 7
      feed_forward: 160
      fixed_edges: true
      edge_network: true
      spanning_trees: false
  learning_rate: 0.003
  scored_share: 0.1
data:
  num_cities: [20, 100]
  regions: 0.35
  layout: mixed
  batch_size: 20
  steps_per_epoch: 2000
  val_size: 200
trainer:
  accelerator: cpu
  devices: 1
  max_steps: 32000
