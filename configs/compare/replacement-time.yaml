# Is sampling without replacement better, at equal wall time? `--base` takes a file of bases/.
settings:
  model.entropy_bonus: 0
  data.batch_size: 32
  data.steps_per_epoch: 100
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
budget: {seconds: 20}
grid: {estimator.k: [4, 8]}
arms:
  with replacement: {estimator: LeaveOneOut}
  without replacement: {estimator: WithoutReplacement}
