# Del Viva 2013, Fig. 2: pattern selection in a simulated particle tracker
experiment: torchvis.experiments.tracker.Tracking
