# Malo 2020 at the paper's size; --only [NAME] picks experiments
experiment: torchvis.experiments.paper.Paper
realizations: 10
parts:
  malo2020-density: {samples: 19_000_000}
  malo2020-global1: {samples: 500_000}
  malo2020-global2: {samples: 500_000}
  malo2020-local: {samples: 19_000_000, bins: [8, 8, 4], most: 500_000}
  malo2020-manifolds: {}
  malo2020-table1: {}
  malo2020-table2: {samples: [1000, 4000, 10_000, 40_000]}
