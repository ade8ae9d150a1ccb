# A study on the TSP of 20 cities.
data: {steps_per_epoch: 100}
trainer: {max_steps: 500}
