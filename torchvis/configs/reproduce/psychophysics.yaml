# The distance and the pathway beside human thresholds and matches; needs the measurements
experiment: torchvis.experiments.psychophysics.Psychophysics
