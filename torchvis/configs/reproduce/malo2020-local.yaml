# Malo 2020, local experiments 1 to 4 (Figs. 6 to 9): redundancy and information in each bin
experiment: torchvis.experiments.local_experiments.Local
samples: 1_000_000  # the paper: 19_000_000
bins: [3, 3, 2]
most: 2000  # the paper: 500_000
realizations: 2  # the paper: 10
