# What `tourgrad compare` runs with no arguments: one sample against several, at equal tours.
settings:
  trainer.max_steps: 1000
  data.steps_per_epoch: 100
seeds: [0, 1, 2]
budget: {tours: 128}
target_gap: 2.5
arms:
  greedy rollout k=1: {estimator: GreedyRollout, estimator.challenge_size: 500}
  leave-one-out k=8: {estimator: LeaveOneOut, estimator.k: 8}
  without replacement k=8: {estimator: WithoutReplacement, estimator.k: 8}
  unordered set k=8: {estimator: UnorderedSet, estimator.k: 8}
