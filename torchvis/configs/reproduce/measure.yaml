# Redundancy and information at each layer of the pathway, as `torchvis measure`
experiment: torchvis.experiments.measure.Measure
samples: 10000
realizations: 3
size: 3
noise: 0.05
