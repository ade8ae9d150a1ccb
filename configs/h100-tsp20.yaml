# 20 cities, sized for one H100. One size throughout, so that one set of CUDA graphs serves.
model:
  policy:
    class_path: CompactPolicy
    init_args: {width: 128, heads: 4, layers: 6, feed_forward: 512}
  learning_rate: 0.002
  compile_mode: reduce-overhead
data:
  num_cities: 20
  batch_size: 2048
  steps_per_epoch: 1000
trainer:
  accelerator: gpu
  devices: 1
  precision: bf16-mixed
  max_steps: 10000
