# paper.yaml cut to 4,000 steps a run, which takes 100 minutes on 2 cores. Epochs are short, so that
# the rollout baseline can follow the policy.
base: ../paper.yaml
settings:
  trainer.max_epochs: 40
  data.steps_per_epoch: 100
  data.val_size: 2000
seeds: [0, 1]
budget: {tours: 512}
target_gap: 3.0
arms:
  batch baseline k=1: {estimator: BatchBaseline}
  greedy rollout k=1: {}
  with replacement k=4: {estimator: LeaveOneOut, estimator.k: 4}
  with replacement k=8: {estimator: LeaveOneOut, estimator.k: 8}
  without replacement k=4: {estimator: WithoutReplacement, estimator.k: 4}
  without replacement k=8: {estimator: WithoutReplacement, estimator.k: 8}
