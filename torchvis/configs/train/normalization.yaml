# Schwartz-Simoncelli normalization of a steerable pyramid, by maximum likelihood
model:
  class_path: torchvis.training.normalization.NormalizationLikelihood
data:
  class_path: torchvis.training.photos.PhotoCrops
  init_args:
    size: 96
    batch_size: 8
trainer:
  max_steps: 600
  val_check_interval: 100
  check_val_every_n_epoch: null
  log_every_n_steps: 10
