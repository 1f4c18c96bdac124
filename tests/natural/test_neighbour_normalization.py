import io
import json
from pathlib import Path

import lightning
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torchvis as tv
from torchvis.natural import CochlearModel, CorticalModel, NeighbourNormalization
from torchvis.training import run
from torchvis.training.normalization import NormalizationLikelihood

FIXTURE = Path(__file__).parents[1] / "fixtures" / "cortical-model-0.1.pt"
MODEL_INPUT_SHAPES = [(CorticalModel, (2, 3, 60, 60)), (CochlearModel, (2, 3000))]


def sample_neighbourhoods(channels, count):
    """Returns neighbourhoods, and the weights that determine the variance of channel 0's centre."""
    weights = torch.zeros(channels, 3, 3)
    weights[0, 0, 1], weights[1, 1, 1], weights[1, 2, 0] = 0.5, 0.3, 0.1
    x = torch.randn(count, channels, 3, 3) * torch.rand(count, 1, 1, 1).mul(2).exp()
    x[:, 1] *= 3
    x[:, 0, 1, 1] = torch.randn(count) * (4 + (weights * x**2).sum((1, 2, 3))).sqrt()
    return x, weights


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_fit_recovers_known_weights(scale):
    x, weights = sample_neighbourhoods(2, 60_000)
    layer = NeighbourNormalization(2).fit(scale * x)
    assert_close(layer.weights[0], weights, atol=0.02, rtol=0)
    assert layer.sigma[0] / scale == pytest.approx(2, rel=0.05)
    assert layer.interior(layer(scale * x)).mean() == pytest.approx(1, abs=0.01)


def test_training_recovers_known_weights(tmp_path):
    x, weights = sample_neighbourhoods(8, 30_000)
    module = NormalizationLikelihood(half_life=60)
    module.model.normalization = NeighbourNormalization(8, sigma=1, learnable=True)
    module.model.maps = lambda batch: batch
    trainer_options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        max_steps=300, accelerator="cpu", limit_val_batches=0, **trainer_options
    )
    trainer.fit(module, iter(x.split(1000) * 10))
    assert_close(module.model.normalization.weights[0], weights, atol=0.04, rtol=0)


def test_fit_bounds_sigma_by_floor():
    x, _ = sample_neighbourhoods(2, 2000)
    sigma = NeighbourNormalization(2).fit(x, floor=0.9).sigma
    assert_close(sigma, 0.9 * x[..., 1, 1].square().mean(0).sqrt())


def test_normalization_matches_formula():
    layer = NeighbourNormalization(3, spacing=2, sigma=0.5, learnable=True).double()
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    x = torch.randn(1, 3, 5, 5, dtype=torch.float64)
    variance = layer.sigma**2 + (layer.weights * x[:, :, ::2, ::2] ** 2).sum((1, 2, 3))
    assert (layer.weights[range(3), range(3), 1, 1] == 0).all()
    assert_close(layer(x)[0, :, 2, 2], x[0, :, 2, 2] ** 2 / variance)
    assert_close(layer.normalized(x[0]) ** 2, layer(x)[0])
    assert_close(layer.neighbourhoods(x, 9), x[:, :, ::2, ::2])
    density = torch.distributions.Normal(0, variance.sqrt())
    assert_close(layer.loss(x), -density.log_prob(x[0, :, 2, 2]).mean())


def test_pretrained_model_removes_80_percent_of_held_out_dependence(cli, tmp_path):
    _, text, _ = cli("reproduce", "normalization", "--out", tmp_path, "--json")
    all_neighbours = json.loads(text)["information"][0]
    assert all_neighbours["pairs"] == 71 and all_neighbours["before"] > 0.1
    assert all_neighbours["removed"] >= 0.8
    assert abs(all_neighbours["noise before"]) < 0.03


def test_cortical_model_has_71_neighbours_per_channel():
    assert (CorticalModel.pretrained().normalization.weights.count_nonzero((1, 2, 3)) == 71).all()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_training_lowers_loss_and_writes_loadable_checkpoint(tmp_path, precision):
    options = ["--trainer.max_steps=15", "--trainer.val_check_interval=15", "--data.batch_size=4"]
    options.append("--trainer.enable_model_summary=false")  # It warns about bfloat16.
    run("normalization", [f"--out={tmp_path}", f"--trainer.precision={precision}", *options])
    models = CorticalModel.pretrained(tmp_path / "last.ckpt"), CorticalModel()
    image = tv.data.photographs()["coffee"][:, :200, :200]
    trained, fresh = (model.normalization.loss(model.maps(image)) for model in models)
    assert trained < fresh - 0.05
    module = NormalizationLikelihood.load_from_checkpoint(tmp_path / "last.ckpt", "cpu")
    assert_close(module.model.state_dict(), models[0].state_dict())


@pytest.mark.parametrize("size", [(1, 1), (7, 9), (17, 33)])
def test_cortical_model_processes_images_of_any_size_independently(size):
    model, x = CorticalModel.pretrained(), torch.rand(3, 3, *size)
    x[0], x[1] = torch.nan, x[1] / 100
    y = model(x)
    assert y.shape == (3, 8, *size) and y[0].isnan().all()
    assert_close(y[1:], torch.stack([model(x[1]), model(x[2])]), rtol=1e-3, atol=1e-4)
    assert model(x[:0]).shape == (0, 8, *size)


@pytest.mark.parametrize("level", [0.0, 0.7])
def test_constant_image_gives_zero_response_and_finite_gradients(level):
    x = torch.full((1, 3, 20, 20), level, requires_grad=True)
    y = CorticalModel.pretrained()(x)
    assert (y == 0).all() and torch.autograd.grad(y.sum(), x)[0].isfinite().all()
    with pytest.raises(ValueError, match="all 0"):
        CorticalModel().fit([torch.full((3, 60, 60), level)])


def test_cortical_model_converts_dtypes_and_passes_gradcheck():
    model, x = CorticalModel.pretrained(), torch.rand(1, 3, 12, 12)
    assert_close(model((x * 255).byte()), model((x * 255).byte() / 255))
    with torch.autocast("cpu", torch.bfloat16):
        autocast_result = CorticalModel.pretrained().half()(x.half())
    assert_close(autocast_result, model(x.half().float()))
    assert torch.autograd.gradcheck(model.double(), x.double().requires_grad_(), fast_mode=True)


def test_cortical_model_rejects_invalid_input(tmp_path):
    with pytest.raises(ValueError, match="divide by 255"):
        CorticalModel()(torch.rand(1, 3, 8, 8) * 255)
    with pytest.raises(ValueError, match="one neighbourhood"):
        CorticalModel().fit(torch.rand(2, 3, 8, 8))
    with pytest.raises(ValueError, match="more or larger"):
        CorticalModel().fit(torch.rand(2, 3, 34, 34))
    (tmp_path / "notes.ckpt").write_text("not weights")
    with pytest.raises(ValueError, match="expected a checkpoint"):
        CorticalModel.pretrained(tmp_path / "notes.ckpt")


def test_state_dict_loads_into_unfitted_parent():
    x = torch.rand(2, 3, 40, 40)
    fitted, fresh = nn.Sequential(CorticalModel(4).fit(x)), nn.Sequential(CorticalModel())
    torch.save(fitted.state_dict(), file := io.BytesIO())
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(fresh(x), fitted(x))


def test_cortical_model_reproduces_outputs_of_release_0_1():
    model = CorticalModel.pretrained(FIXTURE)
    assert model.normalization.reach == (8, 8)
    image = tv.data.photographs()["astronaut"][:, 100:140, 200:240]
    # Computed from this fixture by release 0.1.
    expected = [0.001283, 0.192146, 0.852243, 0.085777, 2.162273, 0.430478, 0.453948, 0.188431]
    assert_close(model(image)[:, 20, 20], torch.tensor(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("model_class", "shape"), MODEL_INPUT_SHAPES)
def test_fitted_state_contains_no_training_data(model_class, shape):
    state = model_class().fit(torch.rand(shape)).state_dict()
    assert all(x.untyped_storage().nbytes() == x.nbytes for x in state.values())
    assert [x.shape for x in state.values()] == [
        x.shape for x in model_class().state_dict().values()
    ]


def test_cochlear_model_is_causal():
    x = torch.randn(2, 3000, dtype=torch.float64)
    model = CochlearModel().fit(x, each=500).double()
    assert_close(model(x)[..., :1000], model(x[:, :1000]))
    assert_close(model(x)[1], model(x[1]))
    assert model(x[:0]).shape == (0, 16, 3000)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("model_class", "shape"), MODEL_INPUT_SHAPES)
def test_models_on_cuda_match_cpu(model_class, shape):
    x = torch.rand(shape, dtype=torch.float64)
    assert_close(model_class().cuda().fit(x.cuda())(x.cuda()).cpu(), model_class().fit(x)(x))
