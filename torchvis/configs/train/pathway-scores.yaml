# Fits the pathway's divisive normalization to human scores
model:
  class_path: torchvis.training.masking.PathwayScores
data:
  class_path: torchvis.training.scores.ScoredPairs
  init_args:
    crop: 256
trainer:
  max_steps: 150
  val_check_interval: 75
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  gradient_clip_val: 1.0
  log_every_n_steps: 10
