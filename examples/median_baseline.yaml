estimator:
  class_path: examples.median_baseline.MedianOfOthers
  init_args: {k: 8}
trainer:
  max_steps: 250
