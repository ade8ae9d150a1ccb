world_size: 1
global_batch_size: 32
versions:
  python: 3.15.1
  tourgrad: 0.1.0
  torch: 2.16.0
  pytorch-lightning: 2.6.6
  torchmetrics: 1.9.0
  jsonargparse: 5.0.0
  numpy: 2.6.0
