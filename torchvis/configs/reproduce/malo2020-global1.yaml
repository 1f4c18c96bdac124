# Malo 2020, global experiment 1 (Fig. 4): redundancy removed by each layer of seven models
experiment: torchvis.experiments.global_experiments.GlobalRedundancy
samples: 10_000  # the paper: 500_000
realizations: 2  # the paper: 10
