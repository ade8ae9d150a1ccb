# The experiment of "Buy 4 REINFORCE samples, get a baseline for free!" (Kool et al., 2019), at
# full length: 250,000 steps for each of its 12 runs.
base: ../paper.yaml
seeds: [0, 1]
budget: {tours: 512}
target_gap: 1.0
arms:
  batch baseline k=1: {estimator: BatchBaseline}
  greedy rollout k=1: {}
  with replacement k=4: {estimator: LeaveOneOut, estimator.k: 4}
  with replacement k=8: {estimator: LeaveOneOut, estimator.k: 8}
  without replacement k=4: {estimator: WithoutReplacement, estimator.k: 4}
  without replacement k=8: {estimator: WithoutReplacement, estimator.k: 8}
