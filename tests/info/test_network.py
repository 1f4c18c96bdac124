import math
import pickle

import pytest
import torch
from mixing_network import COVARIANCE, TOTAL_CORRELATION, compute_capacity, create_mixing_network
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import models

from torchvis.info import layer_information
from torchvis.info.recording import Recorder, call_model, parse_batch
from torchvis.info.recording.reservoir import Reservoir


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class TextEncoder(nn.Module):
    """Has the interface of a Hugging Face encoder."""

    def __init__(self):
        super().__init__()
        self.embeddings = nn.Embedding(50, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, input_ids, attention_mask=None, **kwargs):
        assert not kwargs
        tokens = self.encoder(self.embeddings(input_ids), src_key_padding_mask=attention_mask == 0)
        return {"last_hidden_state": tokens}


def record_batch(model, batch, layers=None, **options):
    recorder, batch = Recorder(model.eval(), layers, 10_000, **options), parse_batch(batch)
    recorder.attach_hooks(batch)
    with torch.no_grad():
        call_model(model, batch.inputs)
    recorder.remove_hooks()
    assert not recorder.errors
    return recorder.collect_samples()


def get_widths(samples):
    return {name: layer.responses.shape[1] for name, layer in samples.items()}


def make_separable_data(count=300):
    labels = torch.arange(count) % 2
    return torch.randn(count, 2) + 10 * labels[:, None], labels


def test_terms_of_equation_8_match_closed_forms():
    batches, model = [(torch.randn(4, 3, 16, 16), None) for _ in range(8)], create_mixing_network()
    result = layer_information(model, batches, ["0"], noise=0.01)
    result |= layer_information(model, batches, ["1"], noise=0.01, samples=500, method="knn")
    entropy = float((2 * math.pi * math.e * COVARIANCE).det().log2()) / 2
    expected = (entropy, TOTAL_CORRELATION, compute_capacity(0.01))
    assert [estimate.value for estimate in result["0"]] == pytest.approx(expected, abs=0.08)
    assert 0 < result["1"].transmitted_information.value < expected[2]
    assert result["0"].label_information is None
    assert model.training and not model[0]._forward_hooks


@pytest.mark.parametrize(("count", "tolerance"), [(2000, 0.5), (50, 4)])
def test_wide_layer_matches_closed_form(count, tolerance):
    x = torch.randn(count, 40) + torch.randn(count, 1)
    covariance = torch.eye(40) + 1
    expected = float((torch.eye(40) + covariance / 2 / 0.05**2).double().logdet()) / 2 / math.log(2)
    result = layer_information(nn.Identity(), x)[""]
    assert result.transmitted_information.value == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: DataLoader(TensorDataset(x, 255 * y), 64),
        lambda x, y: (x, nn.functional.one_hot(y).float()),
        lambda x, y: [(x, [["cat", "dog"][index] for index in y])],
        lambda x, y: {"image": x, "label": y[:, None] > 0},
    ],
    ids=["loader", "one-hot", "strings", "mapping"],
)
def test_label_information_of_separable_classes(form):
    model = nn.Sequential(nn.Identity(), nn.Threshold(100, 0))
    result = layer_information(model, form(*make_separable_data()), method="gaussian")
    assert result["0"].label_information.value == pytest.approx(1, abs=0.05)
    assert result["1"].label_information.value == 0
    assert (
        pickle.loads(pickle.dumps(result))["0"].label_information == result["0"].label_information
    )


def test_label_information_uses_one_sample_per_input():
    """The label is the position of a spot, which neither a pixel nor the mean reveals."""
    labels, x = torch.arange(300) % 2, torch.randn(300, 1, 4, 4)
    x[torch.arange(300), 0, 0, 3 * labels] += 10
    result = layer_information(nn.Identity(), (x, labels), method="gaussian")[""]
    assert result.label_information.value == pytest.approx(1, abs=0.05)


def test_label_in_one_of_many_channels_is_found():
    labels, x = torch.arange(300) % 2, torch.randn(300, 600)
    x[:, 123] += 10 * labels
    result = layer_information(nn.Identity(), (x, labels))[""]
    assert result.label_information.value == pytest.approx(1, abs=0.1)
    assert math.isnan(result.entropy.value) and "300 samples of 600" in result.entropy.warnings[0]


def test_loader_sorted_by_class_is_read_to_its_end():
    x, labels = make_separable_data(1000)
    loader = DataLoader(TensorDataset(x[labels.argsort()], labels.sort().values), 50)
    result = layer_information(nn.Identity(), loader, samples=300, method="gaussian")[""]
    assert result.label_information.value == pytest.approx(1, abs=0.05)


def test_endless_loader_stops_at_enough_samples():
    batches = iter(lambda: make_separable_data(50), None)
    result = layer_information(nn.Identity(), batches, samples=300, method="gaussian")[""]
    assert result.label_information.value == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("target", [torch.rand(20, 3), torch.ones(20, 4, 4).long(), {"boxes": 1}])
def test_other_targets_are_not_labels(target):
    assert parse_batch((torch.rand(20, 3), target)).labels is None


def test_each_call_of_a_layer_has_a_result():
    block = models.resnet.Bottleneck(16, 4)
    samples = record_batch(block, torch.randn(2, 16, 5, 5), ["relu"])
    assert get_widths(samples) == {"relu": 4, "relu#2": 4, "relu#3": 16}


@pytest.mark.parametrize("side_length", [8, 12], ids=["equal to the channels", "distinct"])
@pytest.mark.parametrize("name", ["resnet", "convnext", "swin", "vit"])
def test_channel_axis_of_torchvision_architectures(name, side_length):
    """Every default layer must give the same samples as with the true axis."""
    x = torch.randn(2, 3, 4 * side_length, 4 * side_length)
    match name:
        case "resnet":
            model = nn.Sequential(nn.Conv2d(3, 8, 4, 4), models.resnet.BasicBlock(8, 8))
            axes = {"0": 1, "1": 1, "1.relu": 1}
        case "convnext":
            model = models.ConvNeXt([models.convnext.CNBlockConfig(8, None, 2)])
            axes = {"features.0": 1, "features.1": 1, "features.1.0.block.4": -1, "avgpool": 1}
        case "swin":
            model = models.SwinTransformer([4, 4], 8, [2], [2], [4, 4])
            axes = {"features.0": -1, "features.1": -1, "norm": -1, "permute": 1, "avgpool": 1}
        case "vit":
            model = models.VisionTransformer(4 * side_length, 16, 1, 1, 5, 8)
            axes = {"conv_proj": 1, "encoder.layers": -1, "encoder": -1}
            axes |= {"encoder.dropout": -1} if side_length != 8 else {}
    inferred, expected = (record_batch(model, x, list(axes), channel_dim=d) for d in (None, axes))
    assert inferred.keys() == expected.keys() >= axes.keys()
    assert all(torch.equal(inferred[key].responses, expected[key].responses) for key in expected)


def test_unknown_channel_axis_names_channel_dim():
    x = torch.randn(10, 50, 3) @ torch.linalg.cholesky(COVARIANCE).T
    with pytest.raises(ValueError, match=r"layer '0'.*channel_dim"):
        layer_information(nn.Sequential(nn.Identity()), x)
    result = layer_information(nn.Identity(), x, noise=0.01, method="gaussian", channel_dim=-1)
    assert result[""].total_correlation.value == pytest.approx(TOTAL_CORRELATION, abs=0.2)


def test_padding_is_excluded():
    model, ids = TextEncoder(), torch.randint(1, 50, (6, 8))
    mask, labels = torch.arange(8) < torch.arange(3, 9)[:, None], torch.arange(6)
    short = {"input_ids": ids, "attention_mask": mask.long(), "labels": labels, "row": labels}
    long = {key: nn.functional.pad(short[key], (0, 5)) for key in ("input_ids", "attention_mask")}
    first, second = (record_batch(model, b)["encoder"] for b in (short, short | long))
    assert first.responses.shape == (mask.sum(), 8)
    torch.testing.assert_close(first.responses, second.responses)
    torch.testing.assert_close(first.features[:, -16:], second.features[:, -16:])


def test_sequence_first_layer_is_pooled_per_input():
    model = nn.Sequential(Function(lambda x: x.transpose(0, 1)), nn.GRU(3, 4))
    x = torch.randn(5, 5, 3)
    samples = record_batch(model, (x, torch.arange(5)), ["1"])
    last_states = model(x)[1][0].detach()[samples["1"].labels]
    torch.testing.assert_close(samples["1"].features[:, -4:], last_states)
    assert get_widths(samples) == {"1": 4, "1[1]": 4}


def test_each_tensor_of_a_mapping_is_measured():
    model = nn.Sequential(Function(lambda x: {"loss": x.sum(), "a": x, "b": (None, x[:, :2])}))
    assert get_widths(record_batch(model, torch.randn(20, 3))) == {"0": 3, "0[b][1]": 2}


def test_patches_join_neighbouring_positions():
    x = torch.randn(2, 3, 5, 4)
    rows = record_batch(nn.Identity(), x, patch=2)[""].responses
    expected = nn.functional.unfold(x, 2, stride=2).mT.flatten(0, 1)
    assert sorted(rows.tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x, {"layers": ["2"]}, "expected some of"),
        (lambda x: "text", {"layers": ["0"]}, "layer '0': got str"),
        (lambda x: x.log(), {}, "layer '0'.*NaN"),
        (lambda x: x[:5], {}, "layer '0': got 5 samples"),
        (lambda x: x, {"noise": 0}, "noise=0"),
        (lambda x: x, {"channel_dim": {"1": 1}}, "channel_dim"),
    ],
)
def test_invalid_requests_name_the_cause(function, options, message):
    with pytest.raises(ValueError, match=message):
        layer_information(nn.Sequential(Function(function)), torch.randn(50, 2), **options)


def test_reservoir_samples_the_stream_uniformly():
    reservoir = Reservoir(1000, torch.Generator().manual_seed(0))
    for chunk in torch.arange(20_000.0).split([5000, *[100] * 150]):
        reservoir.add_rows(chunk[:, None])
    positions, rows = reservoir.get_rows()
    assert len(positions.unique()) == 1000 and torch.equal(rows[:, 0].long(), positions)
    assert rows.histc(4, 0, 20_000).tolist() == pytest.approx([250] * 4, abs=50)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_label_information_on_cuda():
    x, labels = make_separable_data()
    images = x[..., None, None] + torch.randn(300, 2, 6, 6)
    result = layer_information(
        nn.Conv2d(2, 40, 3).cuda(), DataLoader(TensorDataset(images, labels), 64)
    )
    assert result[""].label_information.value == pytest.approx(1, abs=0.05)
    assert math.isfinite(result[""].transmitted_information.value)
