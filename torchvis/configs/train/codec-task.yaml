# Fine-tunes the image codec for a frozen network, by default timm's ResNet-18.
model:
  class_path: torchvis.training.codec.CodecTraining
  init_args:
    pretrained: true
    task_network:
      class_path: timm.create_model
      init_args:
        model_name: resnet18.a1_in1k
        pretrained: true
    task_layers: [layer3, layer4]
    task_information: 3.0
    squared_error: 0.06
    structure: 0.006
    quality_range: [1, 50]
    learning_rate: 2.0e-3
data:
  class_path: torchvis.training.PhotoCrops
  init_args:
    size: 192
    batch_size: 8
    held_out: 0.01
    validation_batches: 1
    augment: true
checkpoint_every: 40
trainer:
  max_steps: 160
  precision: bf16-mixed
  enable_model_summary: false  # It warns under mixed precision.
  gradient_clip_val: 2.0
  val_check_interval: 80
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  log_every_n_steps: 20
