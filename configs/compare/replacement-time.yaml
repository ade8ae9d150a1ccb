# Is sampling without replacement better, at equal wall time? `--base` takes a file of bases/.
base: bases/tsp.yaml
settings:
  model.entropy_bonus: 0
  data.batch_size: 32
  data.steps_per_epoch: 100000
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
budget: {seconds: 10}
grid: {estimator.k: [4, 8]}
arms:
  with replacement: {estimator: LeaveOneOut}
  without replacement: {estimator: WithoutReplacement}
