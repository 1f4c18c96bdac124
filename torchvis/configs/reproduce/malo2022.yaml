# Malo 2022, the whole paper: Tables 1 to 5 and Figs. 2 to 4, on colour appearance networks
experiment: torchvis.experiments.colour_networks.ColourNetworks
training_colours: 200_000
test_colours: 10_000
realizations: 2
