# Malo 2020, Table 1: agreement with human scores at each layer; needs a database of scores
experiment: torchvis.experiments.agreement.LayerCorrelations
