# Del Viva 2013, Figs. 1 and 3-5: selected patterns and their sketches
experiment: torchvis.experiments.patterns.Patterns
# The paper states W = 0.05, but its sets occupy 0.025 and 0.015; both readings are measured.
limits: [[50, 0.025], [15, 0.015], [50, 0.05], [15, 0.05]]
