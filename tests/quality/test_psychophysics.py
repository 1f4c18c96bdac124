import colour
import numpy as np
import pandas as pd
import pytest

import torchvis as tv
from torchvis.experiments import load, run
from torchvis.quality.psychophysics import read_stimuli


def test_gabor_has_measured_contrast_and_frequency(measurements):
    stimulus = next(read_stimuli(measurements, "contrast_sensitivity"))
    image, reference = (colour.cctf_decoding(x[0].numpy()) for x in stimulus.render_pair())
    contrast = (image / reference - 1)[1, 128]
    assert contrast.max() == pytest.approx(0.01, rel=0.01)
    assert np.fft.rfftfreq(256, 1 / 40)[abs(np.fft.rfft(contrast)).argmax()] == pytest.approx(
        2, 0.05
    )


def test_experiment_predicts_closed_form_for_pixel_error(measurements, tmp_path, monkeypatch):
    monkeypatch.setattr("torchvis.experiments.psychophysics.GAINS", (0.5, 1.0, 2.0))
    report = run(load("psychophysics", [str(measurements)]), tmp_path)
    table = pd.read_csv(tmp_path / "predictions.csv")
    # The RMS error ignores frequency, so it matches both gratings at their mean contrast.
    matches = table.query("model == 'pixels' and task == 'contrast_matching'")
    assert matches.predicted.tolist() == pytest.approx([(0.08 * 0.18) ** 0.5] * 2, rel=0.02)
    assert (tmp_path / "psychophysics.png").exists()
    assert report.notes == [f"{measurements} has no modelfest.csv."]


def test_experiment_names_missing_tables(tmp_path):
    with pytest.raises(ValueError, match="contrast_sensitivity"):
        run(load("psychophysics", [str(tmp_path)]), tmp_path / "results")


def test_distance_is_nearly_constant_at_masked_thresholds(shared):
    stimuli = [
        s for s in read_stimuli(shared / "psychophysics", "contrast_masking") if s.curve == "noise"
    ]
    distance = tv.PerceptualDistance()
    # The thresholds rise 14-fold with the masker's contrast.
    values = [distance(*stimulus.render_pair()) for stimulus in stimuli]
    assert max(values) / min(values) < 4
