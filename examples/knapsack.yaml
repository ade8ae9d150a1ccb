problem:
  class_path: examples.knapsack.Knapsack
  init_args: {items: 30, capacity: 400}
data:
  batch_size: 32
  steps_per_epoch: 100
trainer:
  max_steps: 300
