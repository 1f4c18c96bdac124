# Malo 2020, Table 2: the error of each estimator where the truth is known
experiment: torchvis.experiments.estimator_errors.EstimatorErrors
samples: [1000, 4000]  # the paper: [1000, 4000, 10000, 40000]
realizations: 2
