# Del Viva 2013: the stimuli of the psychophysical experiments
experiment: torchvis.experiments.pattern_stimuli.PatternStimuli
