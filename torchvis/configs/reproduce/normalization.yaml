# Simoncelli: bow ties and mutual information, before and after normalization
experiment: torchvis.experiments.dependence.Normalization
