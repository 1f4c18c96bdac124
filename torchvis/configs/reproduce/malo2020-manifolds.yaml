# Malo 2020, Appendix A (Figs. 10 to 12): the manifolds and marginals at each layer
experiment: torchvis.experiments.manifolds.Manifolds
samples: 50_000
