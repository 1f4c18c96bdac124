# Trains the image codec at every quality at once, on batches small enough for a CPU.
model:
  class_path: torchvis.training.codec.CodecTraining
data:
  class_path: torchvis.training.PhotoCrops
  init_args:
    size: 192
    batch_size: 4
    validation_batches: 6
checkpoint_every: 200
trainer:
  max_steps: 7000
  precision: bf16-mixed
  enable_model_summary: false  # It warns under mixed precision.
  gradient_clip_val: 2.0
  val_check_interval: 500
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  log_every_n_steps: 20
