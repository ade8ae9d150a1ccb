# Two nodes of four GPUs. Give it after a recipe; configs/slurm.sbatch and torchrun start the ranks.
trainer:
  accelerator: gpu
  devices: 4
  num_nodes: 2
  strategy: ddp
