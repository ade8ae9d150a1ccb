# Chooses each learning rate of default-recipe.yaml, on a seed that that study does not use.
settings:
  data.steps_per_epoch: 100
  model.policy.foresight: false
  model.policy.edge_network: false
seeds: [100]
budget: {seconds: 25}
arms:
  leave-one-out k=16 lr=0.02: {estimator: LeaveOneOut, model.learning_rate: 0.02}
  leave-one-out k=16 lr=0.005: {estimator: LeaveOneOut, model.learning_rate: 0.005}
  leave-one-out k=16 lr=0.01: {estimator: LeaveOneOut, model.learning_rate: 0.01}
  without replacement k=16 lr=0.02: {estimator: WithoutReplacement, model.learning_rate: 0.02}
  without replacement k=16 lr=0.005: {estimator: WithoutReplacement, model.learning_rate: 0.005}
  without replacement k=16 lr=0.01: {estimator: WithoutReplacement, model.learning_rate: 0.01}
  unordered set k=16 lr=0.02: {estimator: UnorderedSet, model.learning_rate: 0.02}
  unordered set k=16 lr=0.005: {estimator: UnorderedSet, model.learning_rate: 0.005}
  unordered set k=16 lr=0.01: {estimator: UnorderedSet, model.learning_rate: 0.01}
  multi-start k=16 lr=0.02: {estimator: MultiStart, estimator.k: 16, model.learning_rate: 0.02}
  multi-start k=16 lr=0.005: {estimator: MultiStart, estimator.k: 16, model.learning_rate: 0.005}
  multi-start k=16 lr=0.01: {estimator: MultiStart, estimator.k: 16, model.learning_rate: 0.01}
  greedy rollout k=1 lr=0.02: {estimator: GreedyRollout, estimator.challenge_size: 1000, model.learning_rate: 0.02}
  greedy rollout k=1 lr=0.005: {estimator: GreedyRollout, estimator.challenge_size: 1000, model.learning_rate: 0.005}
  greedy rollout k=1 lr=0.01: {estimator: GreedyRollout, estimator.challenge_size: 1000, model.learning_rate: 0.01}
