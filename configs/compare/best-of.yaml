# What BestOf buys when a policy is used by sampling: runs are validated by the best of 8 tours.
settings:
  decode: sample
  width: 8
  symmetries: 1
  trainer.max_steps: 300
  data.steps_per_epoch: 150
seeds: [0, 1, 2]
budget: {tours: 512}
arms:
  leave-one-out: {estimator: LeaveOneOut}
  best of 8: {estimator: BestOf, estimator.m: 8}
