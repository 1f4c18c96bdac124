import pytest
import torch
from cases import CASES, LAYER_CASES, make_case
from dispatch import count_operators
from torch.testing import assert_close

import torchvis as tv
from torchvis import layers
from torchvis.layers.channels import accumulate_columns

IMAGE_CASES = [name for name in LAYER_CASES if len(CASES[name][1]) == 3]


def to_channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def is_channels_last(x):
    return x.movedim(1, -1).is_contiguous()


@pytest.mark.parametrize("name", IMAGE_CASES)
def test_layer_preserves_channels_last(name):
    layer, x = make_case(name)
    x = x.repeat(1, 1, 2, 3)
    y, log_det = layer.forward_and_log_det(to_channels_last(x))
    assert_close((y, log_det), layer.forward_and_log_det(x))
    assert_close(layer.inverse(y), x)
    assert all(map(is_channels_last, (y, layer(to_channels_last(x)), layer.inverse(y))))


@pytest.mark.parametrize(
    ("layer", "channel_count"),
    [
        (tv.Pathway()[:4], 3),
        (layers.CIELAB(), 3),
        (layers.DivisiveNormalization(16, learnable=True), 16),
        (layers.DivisiveNormalization(16, window=3), 16),
    ],
)
def test_large_channels_last_input_is_not_copied(layer, channel_count):
    x = to_channels_last(torch.rand(2, channel_count, 80, 72))
    assert_close(layer(x), layer(x.contiguous()), atol=1e-4, rtol=1e-4)
    assert is_channels_last(layer(x)) and layer(x.contiguous()).is_contiguous()
    operators = count_operators(lambda: layer(x), warmup_call_count=1).operators
    assert not {"clone", "copy_"} & set(operators)


def test_chunked_evaluation_preserves_channels_last():
    x = to_channels_last(torch.rand(1, 3, 600, 592))
    assert is_channels_last(tv.Pathway()(x)) and is_channels_last(layers.CIELAB()(x))


def test_colour_layers_accept_video_and_pathway_names_the_conversion():
    video, pathway = to_channels_last(torch.rand(2, 3, 4, 8, 8)), tv.Pathway()
    assert_close(pathway[:4](video)[:, :, 1], pathway[:4](video[:, :, 1]))
    with pytest.raises(ValueError, match="pass video as frames"):
        pathway(video)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4, 5)])
def test_elementwise_colour_matrix_matches_einsum(shape):
    matrix, x = torch.randn(2, 3), torch.randn(shape)
    expected = torch.einsum("ij,bj...->bi...", matrix, x)
    assert_close(accumulate_columns(matrix, x), expected)
    assert_close(y := accumulate_columns(matrix, to_channels_last(x)), expected)
    assert is_channels_last(y)
