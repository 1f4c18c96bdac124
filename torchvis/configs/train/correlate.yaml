# Tests metrics against the human scores of a database, on any number of devices
model:
  class_path: torchvis.training.quality.CorrelationCheck
  init_args:
    metrics: [distance, fidelity]
data:
  class_path: torchvis.training.scores.ScoredPairs
