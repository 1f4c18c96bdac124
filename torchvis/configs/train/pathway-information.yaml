# Fits the pathway's divisive normalization to transmit the most information, with no labels
model:
  class_path: torchvis.training.masking.PathwayInformation
data:
  class_path: torchvis.training.photos.PhotoCrops
  init_args:
    size: 16
    batch_size: 96
trainer:
  max_steps: 300
  val_check_interval: 50
  check_val_every_n_epoch: null
  gradient_clip_val: 1.0
  log_every_n_steps: 10
