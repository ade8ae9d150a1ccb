world_size: 1
global_batch_size: 4
versions:
  python: 3.11.7
  tourgrad: 0.1.0
  torch: 2.13.0+cpu
  pytorch-lightning: 2.6.6
  torchmetrics: 1.9.0
  jsonargparse: 4.48.0
  numpy: 2.4.6
