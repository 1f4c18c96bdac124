# Fits PerceptualDistance to one database of human scores
model:
  class_path: torchvis.training.quality.ScoreFit
  init_args:
    metric:
      class_path: torchvis.quality.PerceptualDistance
      init_args:
        weights: null
        learnable: true
    anchor_share: 0.5
    learning_rate: 0.2
    weight_decay: 1.0e-5
data:
  class_path: torchvis.training.scores.ScoredPairs
  init_args:
    judges: [piq.haarpsi, piq.haarpsi, piq.mdsi]
trainer:
  max_steps: 2000
  val_check_interval: 500
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  gradient_clip_val: 1.0
  log_every_n_steps: 10
