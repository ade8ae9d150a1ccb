# Which estimator should be the default? Each is given the same wall time, at three rates.
settings:
  data.steps_per_epoch: 200
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
budget: {seconds: 25}
target_gap: 1.0
grid: {model.learning_rate: [0.005, 0.01, 0.02]}
arms:
  leave-one-out: {estimator: LeaveOneOut}
  without replacement: {estimator: WithoutReplacement}
  unordered set: {estimator: UnorderedSet}
  self-critical: {estimator: SelfCritical}
  GRPO: {estimator: GRPO}
