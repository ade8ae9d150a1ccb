# Does the winner of default-estimator.yaml still lead in a run of about the default's length?
settings:
  data.steps_per_epoch: 100000
  data.val_size: 10000
seeds: [100, 101]
budget: {seconds: 160}
arms:
  GRPO: {estimator: GRPO}
  without replacement: {estimator: WithoutReplacement}
