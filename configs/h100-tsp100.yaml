# 100 cities, for one H100 of 80 GB: eager, with bf16 and TF32. It has not been run on a card.
# The batch is extrapolated from small ones (docs/gpu.md); lower it on a smaller card.
matmul_precision: high
model:
  policy:
    class_path: CompactPolicy
    init_args:
      {width: 128, heads: 4, layers: 6, feed_forward: 512, foresight: false, spanning_trees: false}
  learning_rate: 0.002
data:
  num_cities: 100
  batch_size: 6144
  steps_per_epoch: 1000
trainer:
  accelerator: gpu
  devices: 1
  precision: bf16-mixed
  max_steps: 40000
