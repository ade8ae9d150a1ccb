# Chooses the arms and rates of default-estimator.yaml, on a seed that that study does not use.
settings:
  data.steps_per_epoch: 100000
  data.val_size: 3000
seeds: [100]
budget: {seconds: 25}
grid: {model.learning_rate: [0.005, 0.01, 0.02]}
arms:
  leave-one-out: {estimator: LeaveOneOut}
  without replacement: {estimator: WithoutReplacement}
  unordered set: {estimator: UnorderedSet}
  GRPO: {estimator: GRPO}
  self-critical: {estimator: SelfCritical}
  preference: {estimator: Preference}
  multi-start: {estimator: MultiStart, estimator.k: 16}
