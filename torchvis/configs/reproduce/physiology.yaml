# Simoncelli: a model cortical neuron under gratings, masks and surrounds
experiment: torchvis.experiments.physiology.Physiology
