# Simoncelli: normalization of WAV files, two-tone suppression and tuning
experiment: torchvis.experiments.hearing.Hearing
