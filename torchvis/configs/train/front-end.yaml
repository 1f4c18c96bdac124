# PerceptualFrontEnd, to undo random light and haze on photographs, without labels or a backbone
model:
  class_path: torchvis.training.front_end.FrontEndFit
  init_args:
    view_count: 4
data:
  class_path: torchvis.training.photos.PhotoCrops
  init_args:
    size: 384
    batch_size: 10
    validation_batches: 5
trainer:
  max_steps: 12000
  val_check_interval: 1000
  check_val_every_n_epoch: null
  log_every_n_steps: 50
