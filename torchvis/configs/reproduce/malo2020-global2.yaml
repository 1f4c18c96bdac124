# Malo 2020, global experiment 2 (Fig. 5): information at each layer of seven models
experiment: torchvis.experiments.global_experiments.GlobalInformation
samples: 10_000  # the paper: 500_000
realizations: 2  # the paper: 10
