# Malo 2020, Fig. 3: the density of patches over luminance and contrast
experiment: torchvis.experiments.patch_density.PatchDensity
samples: 1_000_000  # the paper: 19_000_000
bins: [16, 16, 4]
