# Fits PerceptualDistance to several studies at once, by the recipe of the shipped weights
model:
  class_path: torchvis.training.study_fit.StudyFit
  init_args:
    metric:
      class_path: torchvis.quality.PerceptualDistance
      init_args:
        weights: null
        learnable: true
    choice_weight: 0.6
    psychophysics_weight: 0.012
data:
  class_path: torchvis.training.studies.Studies
trainer:
  max_steps: 2000
  val_check_interval: 500
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  gradient_clip_val: 1.0
  log_every_n_steps: 10
checkpoint_every: 200
