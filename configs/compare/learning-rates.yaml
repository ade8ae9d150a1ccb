# Chooses each learning rate of default-recipe.yaml, on a seed that that study does not use.
settings:
  data.steps_per_epoch: 100
  model.policy.foresight: false
  model.policy.edge_network: false
seeds: [100]
budget: {seconds: 25}
grid: {model.learning_rate: [0.005, 0.01, 0.02]}
arms:
  leave-one-out k=16: {estimator: LeaveOneOut}
  without replacement k=16: {estimator: WithoutReplacement}
  unordered set k=16: {estimator: UnorderedSet}
  multi-start k=16: {estimator: MultiStart, estimator.k: 16}
  greedy rollout k=1: {estimator: GreedyRollout, estimator.challenge_size: 1000}
