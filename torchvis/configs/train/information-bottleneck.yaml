# An encoder whose code keeps the class of an image, and little else
model:
  class_path: torchvis.training.bottleneck.InformationBottleneck
data:
  class_path: torchvis.training.bottleneck_data.LabelledImages
trainer:
  max_steps: 600
  val_check_interval: 50
  check_val_every_n_epoch: null
  log_every_n_steps: 10
