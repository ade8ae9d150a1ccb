# A study on the CVRP of 20 customers.
problem: cvrp
data: {steps_per_epoch: 150}
trainer: {max_steps: 300}
