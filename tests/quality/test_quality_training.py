import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchvis as tv
from torchvis.quality import ResponseDistance, correlate
from torchvis.training import run
from torchvis.training.masking import PathwayInformation
from torchvis.training.quality import ScoreFit
from torchvis.training.sampled_energies import sample_energies
from torchvis.training.scores import ScoredPairs
from torchvis.training.study_fit import StudyFit


def run_training(name, output_directory, steps, *options):
    limits = [f"--trainer.{key}={steps}" for key in ("max_steps", "val_check_interval")]
    quiet = ["--trainer.enable_progress_bar=false", "--trainer.log_every_n_steps=1"]
    return run(name, [f"--out={output_directory}", *limits, *quiet, *options])


def correlate_held_out(metric, database):
    data = ScoredPairs(str(database))
    data.setup("fit")
    return correlate(metric, data.validation).spearman


def test_scored_pairs_hold_out_references_and_kinds(database):
    data = ScoredPairs(str(database), left_out=["blur"], crop=16)
    data.setup("fit")
    train, validation = data.sources[0], data.validation.pairs
    assert not {pair.reference for pair in train} & {pair.reference for pair in validation}
    assert {pair.kind for pair in validation} - {pair.kind for pair in train} == {"blur"}
    assert {pair.image.shape for pair in next(data.train_dataloader())} == {(3, 16, 16)}
    with pytest.raises(ValueError, match="left_out"):
        ScoredPairs(str(database), left_out=["blurr"]).setup("fit")


@pytest.mark.parametrize(
    ("name", "kind"), [("distance", tv.PerceptualDistance), ("fidelity", tv.InformationFidelity)]
)
def test_score_fit_improves_held_out_agreement(name, kind, database, tmp_path):
    options = [f"--data.path={database}", "--data.batch_size=8", "--trainer.precision=bf16-mixed"]
    run_training(name, tmp_path, 25, *options, "--model.learning_rate=0.1")
    before, after = (kind(weights=weights) for weights in (None, tmp_path / "weights.pt"))
    assert correlate_held_out(after, database) > correlate_held_out(before, database) + 0.02


def test_study_fit_improves_held_out_agreement(database, measurements, tmp_path):
    copy, run_directory = shutil.copytree(database, tmp_path / "copy"), tmp_path / "run"
    table = pd.read_csv(copy / "pairs.csv")
    # A second study with the opposite direction, and choices of the milder of two distortions.
    table.assign(score=-table.score).to_csv(copy / "reversed.csv", index=False)
    choices = table[::2].rename(columns={"distorted": "distorted_a"})
    choices = choices.assign(distorted_b=table.distorted[1::2].values, preferred="a")
    choices.to_csv(copy / "choices.csv", index=False)
    options = [
        f"--data.path=[{copy / 'pairs.csv'}, {copy / 'reversed.csv'}]",
        f"--data.choices={copy / 'choices.csv'}",
        f"--data.psychophysics={measurements}",
        f"--data.cache={tmp_path / 'cache'}",
        "--data.batch_size=8",
        "--data.position_count=64",
    ]
    logged = run_training("distance-studies", run_directory, 25, *options).trainer.callback_metrics
    fitted = StudyFit.load_from_checkpoint(run_directory / "last.ckpt", weights_only=True).metric
    exported = tv.PerceptualDistance(weights=run_directory / "weights.pt")
    after = correlate_held_out(exported, database)
    assert after > correlate_held_out(tv.PerceptualDistance(weights=None), database) + 0.02
    assert correlate_held_out(fitted, database) == after
    assert logged["validation/scores_1/spearman"] == pytest.approx(after, abs=0.1)
    assert logged["validation/choices/agreement"] > 0.8


@pytest.mark.parametrize("kind", [tv.PerceptualDistance, tv.InformationFidelity])
def test_sampled_energies_estimate_metric(kind, photograph):
    pair = (photograph + 0.03 * torch.randn_like(photograph))[None], photograph[None]
    best = kind()(pair[1], pair[1])
    estimate = kind().score_energies(*sample_energies([pair], 320).get_arguments())
    assert (estimate - best).item() == pytest.approx((kind()(*pair) - best).item(), rel=0.05)


def test_version_0_1_checkpoint_keeps_values_and_adam_moments(photograph):
    run_directory = Path(__file__).parents[1] / "fixtures" / "runs" / "distance"
    module = ScoreFit.load_from_checkpoint(run_directory / "last.ckpt", "cpu", weights_only=True)
    # Computed by version 0.1 from this run's weights.pt.
    assert module.metric(photograph.roll(1, 2), photograph).item() == pytest.approx(0.93945, 1e-4)
    checkpoint = torch.load(run_directory / "last.ckpt", weights_only=True)
    names = [key for key in checkpoint["state_dict"] if key.endswith(".change")]
    (saved,) = checkpoint["optimizer_states"]
    expected = {name: saved["state"][index]["exp_avg"] for index, name in enumerate(names)}
    module.on_load_checkpoint(checkpoint)
    for index, (name, parameter) in enumerate(module.metric.named_parameters(prefix="metric")):
        if name in expected:
            moment = saved["state"][index]["exp_avg"]
            assert moment.shape == parameter.shape
            assert torch.equal(moment[tuple(map(slice, expected[name].shape))], expected[name])


def test_anchors_are_scored_by_judges_and_run_resumes(database, tmp_path):
    options = [f"--data.path={database}", f"--data.photos={database / 'photos'}"]
    options += ["--data.judges=[mse]", f"--data.cache={tmp_path}", "--data.batch_size=2"]
    run_training("distance", tmp_path / "run", 1, *options)
    trainer = run_training("distance", tmp_path / "run", 2, *options).trainer
    assert trainer.global_step == 2 and "train/anchor_error" in trainer.callback_metrics
    anchors = correlate(torch.nn.functional.mse_loss, trainer.datamodule.anchors.table)
    assert (anchors.spearman, anchors.sign) == (pytest.approx(1), -1)


def test_pathway_scores_improves_held_out_agreement(database, tmp_path):
    options = [f"--data.path={database}", "--data.batch_size=8", "--model.block=4"]
    run_training("pathway-scores", tmp_path, 20, *options)
    pathway = tv.Pathway(4)
    before = correlate_held_out(ResponseDistance(pathway), database)
    pathway.load_state_dict(torch.load(tmp_path / "weights.pt"))
    assert correlate_held_out(ResponseDistance(pathway), database) > before + 0.02
    assert len(EventAccumulator(str(tmp_path)).Reload().Images("normalization")) == 3


def test_pathway_information_increases_with_frozen_gains(photograph, tmp_path):
    fitted = run_training("pathway-information", tmp_path, 10, "--model.block=2").model
    crops = photograph[None]
    assert fitted.information(crops) > PathwayInformation(2).information(crops) + 0.05
    assert (fitted.pathway.x3.gain() == 1).all()


def test_pathway_information_is_invariant_to_gains(photograph):
    def compute_information(module):
        torch.manual_seed(0)
        return module.information(photograph[None]).item()

    scaled = PathwayInformation(2)
    scaled.pathway.x3.gain.change.normal_()
    assert compute_information(scaled) == pytest.approx(
        compute_information(PathwayInformation(2)), abs=1e-4
    )


def test_correlation_check_matches_correlate(database, tmp_path, monkeypatch):
    monkeypatch.setattr("torchvis.quality.correlation.RESAMPLES", 20)
    run_training("correlate", tmp_path, 1, f"--data.path={database}", "--model.metrics=[distance]")
    expected = correlate(tv.PerceptualDistance(), database)
    assert pd.read_csv(tmp_path / "values.csv").distance.tolist() == pytest.approx(expected.values)
