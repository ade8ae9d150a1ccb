# The second stage of `make pretrained-cvrp`, on top of pretrained-cvrp.yaml and its weights.
problem: cvrp
seed_everything: 1
model:
  learning_rate: 0.0012
  entropy_bonus: 0.1
  scored_share: 0.15
data:
  num_customers: [40, 60]
  grow_from: null
  batch_size: 24
  steps_per_epoch: 1200
trainer:
  max_steps: 2400
