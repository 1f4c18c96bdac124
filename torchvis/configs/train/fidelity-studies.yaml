# Fits InformationFidelity to several studies at once, by the recipe of the shipped weights
model:
  class_path: torchvis.training.study_fit.StudyFit
  init_args:
    metric:
      class_path: torchvis.quality.InformationFidelity
      init_args:
        weights: null
        learnable: true
    best: 1.0
    mid_scale: 0.05
    psychophysics_weight: 0.001
    noise_weight: 0.0
    weight_decay: 2.0e-5
data:
  class_path: torchvis.training.studies.Studies
trainer:
  max_steps: 400
  val_check_interval: 200
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  gradient_clip_val: 1.0
  log_every_n_steps: 10
checkpoint_every: 200
