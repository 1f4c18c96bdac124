# Simoncelli: spectra, sparse subbands, maximum entropy, PCA and ICA of images
experiment: torchvis.experiments.image_statistics.ImageStatistics
