# What each ingredient of the default recipe is worth, at equal wall time.
settings:
  data.steps_per_epoch: 100000
seeds: [0, 1, 2, 3]
budget: {seconds: 20}
arms:
  default: {}
  Adam for Muon: {model.optimizer: adam, model.learning_rate: 0.003}
  no canonical frame: {model.policy.canonical_frame: false}
  no entropy bonus: {model.entropy_bonus: 0}
  constant learning rate: {model.schedule: constant, model.learning_rate: 0.003}
  no rotary positions: {model.policy.rotary: false}
  no distance bias: {model.policy.distance_bias: false}
  no spanning trees: {model.policy.spanning_trees: false}
  50 cities: {data.num_cities: 50, data.batch_size: 16}
  50 cities, no distance bias: {data.num_cities: 50, data.batch_size: 16, model.policy.distance_bias: false}
  50 cities, no foresight: {data.num_cities: 50, data.batch_size: 16, model.policy.foresight: false}
  50 cities, no spanning trees: {data.num_cities: 50, data.batch_size: 16, model.policy.spanning_trees: false}
  50 cities, edge network: {data.num_cities: 50, data.batch_size: 16, model.policy.edge_network: true}
  50 cities, a tenth scored: {data.num_cities: 50, data.batch_size: 16, model.scored_share: 0.1}
