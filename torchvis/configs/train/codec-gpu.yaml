# Trains the image codec on large augmented batches, for one GPU.
model:
  class_path: torchvis.training.codec.CodecTraining
data:
  class_path: torchvis.training.PhotoCrops
  init_args:
    size: 256
    batch_size: 32
    held_out: 0.01
    validation_batches: 1
    augment: true
checkpoint_every: 2000
trainer:
  max_steps: 30000
  devices: 1
  precision: bf16-mixed
  enable_model_summary: false  # It warns under mixed precision.
  benchmark: true
  gradient_clip_val: 2.0
  val_check_interval: 2000
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  log_every_n_steps: 100
