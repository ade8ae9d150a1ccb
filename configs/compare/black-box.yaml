# What PPO buys when the cost is dear: each arm evaluates it on 12,800 tours in all.
settings:
  estimator.k: 8
  data.steps_per_epoch: 100
  data.val_size: 500
  model.entropy_bonus: 0 # its scale would take further evaluations
seeds: [0, 1, 2, 3]
budget: {total_tours: 12800}
grid: {model.learning_rate: [0.003, 0.01]}
arms:
  leave-one-out, 16 instances: {estimator: LeaveOneOut, data.batch_size: 16}
  leave-one-out, 4 instances: {estimator: LeaveOneOut, data.batch_size: 4}
  PPO, 16 instances: {estimator: PPO, estimator.updates: 4, data.batch_size: 16}
