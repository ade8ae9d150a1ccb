# Which estimator should be the default? The five best of learning-rates.yaml, each at its best
# rate, get the same wall time.
settings:
  data.steps_per_epoch: 70
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
budget: {seconds: 28}
target_gap: 1.0
arms:
  leave-one-out: {estimator: LeaveOneOut, model.learning_rate: 0.01}
  without replacement: {estimator: WithoutReplacement, model.learning_rate: 0.01}
  unordered set: {estimator: UnorderedSet, model.learning_rate: 0.01}
  GRPO: {estimator: GRPO, model.learning_rate: 0.01}
  preference: {estimator: Preference, model.learning_rate: 0.02}
