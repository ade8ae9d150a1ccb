# The main estimators on the default recipe at equal wall time, each at the best of the three rates
# of learning-rates.yaml.
settings:
  data.steps_per_epoch: 100
  model.policy.foresight: false
  model.policy.edge_network: false
seeds: [0, 1, 2]
budget: {seconds: 25}
target_gap: 1.0
arms:
  leave-one-out k=16: {estimator: LeaveOneOut, model.learning_rate: 0.01}
  without replacement k=16: {estimator: WithoutReplacement, model.learning_rate: 0.01}
  unordered set k=16: {estimator: UnorderedSet, model.learning_rate: 0.01}
  multi-start k=16: {estimator: MultiStart, estimator.k: 16, model.learning_rate: 0.005}
  greedy rollout k=1: {estimator: GreedyRollout, estimator.challenge_size: 1000, model.learning_rate: 0.01}
