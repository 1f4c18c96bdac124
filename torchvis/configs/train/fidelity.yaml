# Fits InformationFidelity to one database of human scores
model:
  class_path: torchvis.training.quality.ScoreFit
  init_args:
    metric:
      class_path: torchvis.quality.InformationFidelity
      init_args:
        weights: null
        learnable: true
    best: 1.0
    middling: 0.05
    learning_rate: 0.2
data:
  class_path: torchvis.training.scores.ScoredPairs
  init_args:
    judges: [piq.haarpsi, piq.haarpsi, piq.mdsi]
trainer:
  max_steps: 400
  val_check_interval: 200
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  gradient_clip_val: 1.0
  log_every_n_steps: 10
