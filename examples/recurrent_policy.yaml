model:
  policy: examples.recurrent_policy.RecurrentPolicy
data:
  num_cities: 10
  steps_per_epoch: 100
trainer:
  max_steps: 300
