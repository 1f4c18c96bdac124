# Malo 2022 at the paper's size
experiment: torchvis.experiments.colour_networks.ColourNetworks
training_colours: 2_000_000
test_colours: 40_000
realizations: 10
