# Malo 2020, the whole paper; Table 1 needs --database
experiment: torchvis.experiments.paper.Paper
realizations: 2
parts:
  malo2020-density: {}
  malo2020-global1: {}
  malo2020-global2: {}
  malo2020-local: {}
  malo2020-manifolds: {}
  malo2020-table1: {}
  malo2020-table2: {}
