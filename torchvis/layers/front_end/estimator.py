"""Estimates the viewing conditions from the statistics of a grid of cells."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..._utils.devices import get_exact_dtype
from ..colour.adaptation import VonKries
from ..colour.saturation import Saturation
from ..colour.spaces import ATD, LMS
from ..spatial.normalization import DivisiveNormalization
from ..state import FullPrecisionModule
from .conditions import GAMMA, ViewingConditions, decode_radiance, encode_radiance
from .levels import (
    GRID_SIZE,
    RADIANCE_FLOOR,
    HazeLevels,
    LightLevels,
    blur_maps,
    build_quadratic_basis,
    measure_haze_levels,
    measure_light_levels,
    summarize_cells,
)

CHANNEL_COUNT = 24
FEATURE_COUNT = 35
LIGHT_OUTPUT_COUNTS, HAZE_OUTPUT_COUNTS = [4, 2, 3, 3], [2, 3, 1, 3]
OUTPUT_COUNTS = [sum(LIGHT_OUTPUT_COUNTS), sum(HAZE_OUTPUT_COUNTS)]
# For the whole scene: two terms of the exponent, and the logits of the three hypotheses.
SCENE_OUTPUT_COUNTS = [1, 1, 3]
# The scene also sets a shift and a gain of the hidden channels, and an offset of each output.
FEEDBACK_COUNTS = [CHANNEL_COUNT, CHANNEL_COUNT, sum(OUTPUT_COUNTS), sum(SCENE_OUTPUT_COUNTS)]
STANDARD_MEAN = 0.45  # The pixel value of a grey of 18% reflectance.
# The darkest white that is restored; its pixel value is 8 levels of 255.
MIN_LOG_WHITE = GAMMA * math.log(8 / 255)
MAX_LOG_WHITE = 1.0
# The exponent stays within a factor of 4.2 of 1, and so below the saturation's limit.
MAX_LOG_EXPONENT = 1.43
ENCODED_FLOOR = 0.03  # Keeps the logarithm of a pixel value bounded.
# The network moves a hazy veil by at most this fraction of the local range.
MAX_VEIL_CHANGE = 0.3


class _Convolution(nn.Module):
    """A convolution in the dtype of its input, whose initial weights ``generator`` draws."""

    def __init__(
        self,
        generator: torch.Generator,
        input_count: int,
        output_count: int,
        size: int,
        stride: int = 1,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        shape = (output_count, input_count, size, size)
        noise = torch.randn(shape, generator=generator, device="cpu")
        self.weight = nn.Parameter(torch.empty(shape))
        self.weight.detach().copy_(noise * gain / math.sqrt(noise[0].numel()))
        self.bias = nn.Parameter(torch.zeros(output_count))
        self.stride, self.padding = stride, (size - 1) // 2

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight.to(x), self.bias.to(x), self.stride, self.padding)


class ConditionEstimator(FullPrecisionModule):
    """Estimates the veil, the white and the tone curve.

    The minimum, mean and maximum of each cell give global and local levels of black and white.
    A small network weighs three hypotheses (uniform light, varying light and haze), and decides
    how much of each level belongs to the conditions, and how much to the scene.
    A new instance is not fitted.

    >>> ConditionEstimator()(torch.rand(2, 3, 32, 32)).veil.shape
    torch.Size([2, 3, 16, 16])
    """

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("basis", build_quadratic_basis())
        self.cones, self.adaptation = LMS(value_range=(0, 1)), VonKries()
        self.opponent, self.saturation = ATD(), Saturation()
        self.normalization = DivisiveNormalization(semisaturation=0.3, window=3)
        exclude_from_state(self)
        width, generator = CHANNEL_COUNT, torch.Generator().manual_seed(0)
        self.fine = _Convolution(generator, FEATURE_COUNT, width, 1)
        self.medium = _Convolution(generator, width, width, 2, stride=2)
        self.coarse = _Convolution(generator, width, width, 3, stride=2)
        self.scene = _Convolution(generator, 4 * width, 2 * width, 1)
        self.feedback = _Convolution(generator, 2 * width, sum(FEEDBACK_COUNTS), 1, gain=0.3)
        self.coarse_context = _Convolution(generator, width, width, 3)
        self.medium_context = _Convolution(generator, width, width, 3, gain=0.7)
        self.medium_mixing = _Convolution(generator, width, width, 3, gain=0.5)
        self.readout = _Convolution(generator, width, sum(OUTPUT_COUNTS), 1, gain=0.05)
        self.readout_fine = _Convolution(generator, width, sum(OUTPUT_COUNTS), 1, gain=0.02)

    def forward(self, thumbnails: Tensor) -> ViewingConditions:
        """Returns the conditions of sRGB ``thumbnails`` ``(B, 3, 16n, 16n)``."""
        cells = summarize_cells(thumbnails)
        radiance = decode_radiance(cells)
        light = measure_light_levels(radiance)
        haze = measure_haze_levels(radiance, self.basis.to(radiance))
        features, tone_error = _compute_light_features(light)
        features += _compute_haze_features(haze, radiance, light.span)
        features.append(self._compute_colour_contrast(cells[1]))
        outputs, scene_outputs = self._apply_network(torch.cat(features, 1))
        light_outputs, haze_outputs = outputs.split(OUTPUT_COUNTS, 1)
        exponent_change, tone_weight, logits = scene_outputs.split(SCENE_OUTPUT_COUNTS, 1)
        hypotheses = (
            torch.cat([light.black, light.span.log()], 1),
            _combine_light_levels(light, light_outputs),
            _combine_haze_levels(haze, haze_outputs),
        )
        uniform, shaded, hazy = map(torch.mul, hypotheses, (2 * logits).softmax(1).split(1, 1))
        veil, log_white = (uniform + shaded + hazy).chunk(2, 1)
        log_exponent = exponent_change + tone_weight * tone_error
        return ViewingConditions(
            veil,
            log_white.clamp(MIN_LOG_WHITE, MAX_LOG_WHITE),
            log_exponent.clamp(-MAX_LOG_EXPONENT, MAX_LOG_EXPONENT),
        )

    def _compute_colour_contrast(self, colours: Tensor) -> Tensor:
        """Returns the opponent responses to each cell, adapted to its surround."""
        cones = self.adaptation(self.cones(colours)) + RADIANCE_FLOOR
        adapted = cones / blur_maps(blur_maps(cones))
        return self.normalization(self.saturation(self.opponent(adapted - 1)))

    def _apply_network(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the outputs for the cells, ``(B, C, 16, 16)``, and those for the scene."""
        fine = F.silu(self.fine(features.to(get_exact_dtype(features, for_convolution=True))))
        medium = F.silu(self.medium(fine))
        medium = medium + F.silu(self.medium_mixing(medium))
        coarse = F.silu(self.coarse(medium))
        means = [maps.mean((2, 3), keepdim=True) for maps in (fine, medium, coarse)]
        scene = F.silu(self.scene(torch.cat([*means, coarse.amax((2, 3), keepdim=True)], 1)))
        shift, gain, offset, scene_outputs = self.feedback(scene).split(FEEDBACK_COUNTS, 1)
        coarse = F.silu(self.coarse_context(coarse) + shift)
        medium = F.silu(self.medium_context(medium + _upsample_maps(coarse))) * (1 + gain)
        outputs = _upsample_maps(self.readout(medium) + offset) + self.readout_fine(
            fine * (1 + gain)
        )
        return outputs.to(features.dtype), scene_outputs.to(features.dtype)


def _compute_light_features(levels: LightLevels) -> tuple[list[Tensor], Tensor]:
    """Returns the network's inputs, and the log exponent that would give the standard mean."""
    low, mean, high = encode_radiance(levels.cells)
    lower, upper = encode_radiance(levels.lower_envelope), encode_radiance(levels.upper_envelopes)
    cell_range, cell_mean = (high - low).mean(1, keepdim=True), mean.mean(1, keepdim=True)
    magnitudes = torch.cat([cell_range, cell_mean, upper, lower], 1)
    image_mean = mean.mean((1, 2, 3), keepdim=True).clamp(ENCODED_FLOOR, 1 - ENCODED_FLOOR)
    tone_error = (math.log(STANDARD_MEAN) / image_mean.log()).log()
    # The factors and offsets give each feature a mean near 0 and a spread near 1.
    scene = [3 * encode_radiance(levels.black), levels.span.log() / 2, 2 * tone_error]
    features = [
        4 * low - 1,
        4 * mean - 2,
        4 * high - 2.5,
        4 * lower - 0.5,
        1.5 * (magnitudes + ENCODED_FLOOR).log() + 1.5,
        torch.cat(scene, 1).expand(-1, -1, GRID_SIZE, GRID_SIZE),
    ]
    return features, tone_error


def _compute_haze_features(levels: HazeLevels, cells: Tensor, span: Tensor) -> list[Tensor]:
    """Returns the network's view of the image without its haze, and of the veils' differences."""
    inverse_range = (-levels.log_ranges[:, 1:]).exp()
    veil = levels.veils[:, 1, 1:]
    dehazed = ((cells[1] - levels.colour * veil) * inverse_range).clamp(0, 1)
    differences = (veil - levels.veils.flatten(1, 2)[:, :3]) * inverse_range
    return [
        4 * encode_radiance(dehazed) - 2,
        (4 * differences).tanh(),
        (levels.log_ranges - span.amax(1, keepdim=True).log()) / 2 + 0.5,
        (veil * inverse_range).relu().log1p(),
    ]


def _combine_haze_levels(levels: HazeLevels, outputs: Tensor) -> Tensor:
    """Returns the veil and the log white of haze, ``(B, 6, 16, 16)``."""
    gates, veil_change, range_weight, white_change = outputs.split(HAZE_OUTPUT_COUNTS, 1)
    local_gate, colour_gate = (2 * gates).sigmoid().split(1, 1)
    smooth_veils, local_veils = levels.veils.unbind(1)
    smooth_log_range, local_log_range = levels.log_ranges.split(1, 1)
    grey, coloured = smooth_veils.lerp(local_veils, local_gate).split(1, 1)
    log_range = smooth_log_range.lerp(local_log_range, range_weight + 0.3)
    veil = grey + colour_gate * (levels.colour * coloured - grey)
    change = MAX_VEIL_CHANGE * local_log_range.exp() * veil_change.tanh()
    return torch.cat([veil + change, log_range + white_change], 1)


def _combine_light_levels(levels: LightLevels, outputs: Tensor) -> Tensor:
    """Returns the veil and the log white of varying light, ``(B, 6, 16, 16)``."""
    black, span, _, lower, upper = levels
    gates, weights, veil_change, white_change = outputs.split(LIGHT_OUTPUT_COUNTS, 1)
    black_gate, span_gate, colour_gate, lower_gate = (2 * gates).sigmoid().split(1, 1)
    global_veil = black_gate * torch.lerp(black.amin(1, keepdim=True), black, colour_gate)
    local_veil = lower * lower_gate * (1.5 + veil_change.tanh())
    log_span = (span + (black - global_veil).relu()).log()
    log_span = torch.lerp(log_span.amax(1, keepdim=True), log_span, colour_gate)
    log_upper = ((upper - lower_gate * lower).relu() + RADIANCE_FLOOR).log()
    log_neutral = log_upper.amax(1, keepdim=True)
    neutral_weight, colour_weight = weights.split(1, 1)
    log_local = (neutral_weight + 0.3) * log_neutral + colour_weight * (log_upper - log_neutral)
    log_white = span_gate * log_span + log_local + white_change
    return torch.cat([global_veil + span * local_veil, log_white], 1)


def _upsample_maps(maps: Tensor) -> Tensor:
    return F.interpolate(maps, scale_factor=2, mode="bilinear")


def exclude_from_state(module: nn.Module) -> None:
    """Turns all parameters and buffers into buffers that ``state_dict`` omits."""
    for member in module.modules():
        tensors = [*member.named_parameters(recurse=False), *member.named_buffers(recurse=False)]
        for name, tensor in tensors:
            delattr(member, name)
            member.register_buffer(name, tensor.detach(), persistent=False)
