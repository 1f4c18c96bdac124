import json
import math

import pytest
import torch
from torch import nn

import torchvis as tv
from torchvis.data.sounds import read_sound
from torchvis.natural import AuditoryFibre, CochlearModel, CorticalModel, Gammatone, VisualNeuron


@pytest.fixture(scope="module")
def neuron():
    model = CorticalModel().fit(tv.data.photographs().values(), floor=0.25)
    return VisualNeuron(model, frequency=7.5, orientation=0)


def test_contrast_response_saturates_at_orientation_dependent_level(neuron):
    preferred, oblique = neuron.contrast_response([0.01, 0.03, 0.25, 0.5]).responses
    assert (
        (preferred.diff() > 0).all()
        and preferred[1] > 3 * preferred[0]
        and preferred[3] < 1.1 * preferred[2]
    )
    assert oblique[3] < 1.1 * oblique[2] and oblique[3] < 0.8 * preferred[3]


def test_orthogonal_mask_suppresses_response(neuron):
    responses = neuron.cross_orientation([0.1]).responses[:, 0]
    assert (responses.diff() < 0).all() and responses[-1] < 0.6 * responses[0]


def test_orientation_tuning_is_contrast_invariant(neuron):
    low_contrast, high_contrast = neuron.orientation_tuning([0, 30, 60, 90], [0.01, 0.5]).responses
    assert high_contrast[0] > 5 * low_contrast[0] and (high_contrast.diff() < 0).all()
    assert (low_contrast / low_contrast[0] - high_contrast / high_contrast[0]).abs().max() < 0.15


def test_parallel_surround_suppresses_more_than_orthogonal(neuron):
    parallel, orthogonal = neuron.surround_suppression([0, 0.5]).responses
    assert parallel[1] < 0.6 * orthogonal[1] and orthogonal[1] < orthogonal[0]
    assert neuron.respond(neuron.surrounded(0.5, 0, 7.5, contrast=0)) < 0.05 * parallel[0]


def test_surround_suppression_peaks_at_preferred_frequency(neuron):
    low, preferred, high = neuron.surround_frequency([1, 7.5, 21], [0.5]).responses[0]
    assert preferred < 0.7 * min(low, high)


def test_preferred_size_decreases_with_contrast(neuron):
    low_contrast, high_contrast = neuron.size_tuning(contrasts=[0.01, 0.5]).responses.argmax(1)
    assert high_contrast < low_contrast


def test_visual_neuron_finds_preferred_stimulus_without_modifying_module():
    y, x = torch.meshgrid(*[torch.arange(-12.0, 13)] * 2, indexing="ij")
    projection = x * math.cos(math.pi / 3) + y * math.sin(math.pi / 3)
    gabor = (-(x**2 + y**2) / 50).exp() * (2 * math.pi * projection / 8).sin()
    module = nn.Sequential(nn.Conv2d(1, 2, 25), nn.BatchNorm2d(2))
    module[0].weight.data[1, 0] = gabor
    unit = VisualNeuron(module, 1, pixels_per_degree=16, field=25 / 16, colours=1)
    assert (unit.frequency, unit.orientation) == (2, 60)
    assert module.training and module[1].num_batches_tracked == 0
    # A linear unit shows neither saturation nor suppression.
    unmasked, masked = unit.cross_orientation([0.2, 0.4], [0, 0.5]).responses
    assert unmasked[1] / unmasked[0] == pytest.approx(2, rel=1e-3)
    assert masked.tolist() == pytest.approx(unmasked.tolist(), rel=0.01)


def test_visual_neuron_rejects_invalid_stimuli_and_channel(neuron):
    with pytest.raises(ValueError, match="contrast"):
        neuron.contrast_response([50])
    with pytest.raises(ValueError, match="between 0 and 30"):
        neuron.surround_frequency([40])
    with pytest.raises(ValueError, match="channel 8"):
        VisualNeuron(neuron.module, 8)


def test_physiology_experiment_measures_all_ten_effects(cli, tmp_path):
    options = "--floors=[0.25]", "--samples=10000", "--json"
    _, text, _ = cli("reproduce", "physiology", "--out", tmp_path, *options)
    effects = json.loads(text)["effects"]
    # Fitted to the 99 photographs of CID22 (docs/results.md); this fit uses three other images.
    expected = {
        "rises with contrast": 0.07,
        "saturates": 1.02,
        "lower plateau off the best angle": 0.59,
        "cross-orientation suppression": 0.39,
        "tuning keeps its shape": 0.10,
        "surround suppression": 0.26,
        "parallel surround is stronger": 0.27,
        "best size shrinks with contrast": 0.71,
    }
    values = {row["effect"]: row["value"] for row in effects}
    # The frequency grid has steps of half an octave.
    assert round(values.pop("surround peaks near the neuron"), 6) in (0, 0.5)
    # The band-pass effect is weak: 0.43 on CID22, for a limit of 0.5. Without a floor it is 0.66.
    assert 0.35 < values.pop("surround is band-pass") < 0.6
    assert values == pytest.approx(expected, abs=0.08)
    assert {row["effect"] for row in effects if not row["appears"]} <= {"surround is band-pass"}


def test_linear_fibre_has_no_suppression_or_broadening():
    bank = Gammatone()
    fibre = AuditoryFibre(bank, 10, float(bank.frequencies[10]))
    unmasked, masked = fibre.two_tone_suppression([-50], [-math.inf, -30]).responses
    low_level, high_level = fibre.frequency_tuning([1700, 2000, 2300], [-60, -20]).responses
    assert masked > unmasked and high_level.tolist() == pytest.approx(
        (100 * low_level).tolist(), rel=1e-3
    )


def test_fitted_fibre_has_suppression_and_broadening(shared):
    sounds = [read_sound(p)[:100_000] for p in sorted(shared.glob("sounds/*.wav"))]
    model = CochlearModel().fit([0.05 * s / s.std() for s in sounds], floor=0.25)
    fibre = AuditoryFibre(model, 10, float(model.bank.frequencies[10]))
    unmasked, masked = fibre.two_tone_suppression([-50], [-math.inf, -30]).responses
    low_level, high_level = fibre.frequency_tuning([fibre.frequency, 2250], [-80, -20]).responses
    assert (
        masked < 0.7 * unmasked
        and high_level[1] / high_level[0] > 1.5 * low_level[1] / low_level[0]
    )


def test_hearing_experiment_reports_effects_on_synthetic_sounds(cli, tmp_path):
    options = "--floors=[0.25]", "--fit_samples=5000", "--samples=500", "--json"
    result = json.loads(cli("reproduce", "hearing", "--out", tmp_path, *options)[1])
    assert "synthetic" in result["notes"][-1]
    assert [row["appears"] for row in result["effects"]] == [True, True]
    assert result["information"][0]["removed"] > 0.5
