# A study that goes on from the published weights: `tourgrad convert tsp20.pt published.ckpt`.
init_weights: published.ckpt
data: {steps_per_epoch: 150}
trainer: {max_steps: 150}
