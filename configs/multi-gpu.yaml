# All GPUs of one node. Give it after a recipe:
#   tourgrad fit --config configs/h100-tsp100.yaml --config configs/multi-gpu.yaml
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
