"""The nonlinear networks of version 2, which correct the transform on both sides of the quantizer.

They read and write in units of the quantization step, so that one network serves every quality.
Their last layers start at zero, and they keep channels last: ``(B, h, w, C)``.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .fixed_point import apply_linear
from .recurrent_context import STATE_WIDTH
from .tiles import from_blocks, to_blocks
from .transform import BLOCK_SIZE, CHANNEL_COUNT, MEAN_CHANNEL_COUNT

_LATENT_WIDTH, _LATENT_HIDDEN_WIDTH = 128, 64
_PIXEL_WIDTH, _PIXEL_HIDDEN_WIDTH = 64, 48
_CELL_SIZE = 4  # The pixel network works on cells of this many pixels a side.
_CELL_VALUE_COUNT = 3 * _CELL_SIZE**2
_CELLS_PER_SIDE = BLOCK_SIZE // _CELL_SIZE
# These bring typical inputs and corrections near 1. The corrections are in steps.
_LATENT_OUTPUT_SCALE, _PIXEL_INPUT_SCALE, _PIXEL_OUTPUT_SCALE = 0.25, 3.0, 0.05


class Pointwise(nn.Linear):
    """A linear layer on the last dimension."""

    def forward(self, x: Tensor) -> Tensor:
        """Maps ``(..., in_features)`` to ``(..., out_features)``."""
        return apply_linear(self, x)


class Convolution(nn.Conv2d):
    """A 3 x 3 convolution with zero padding."""

    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__(input_count, output_count, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        """Maps ``(B, h, w, input_count)`` to ``(B, h, w, output_count)``."""
        return super().forward(x.movedim(3, 1)).movedim(1, 3)


class ResidualStack(nn.Module):
    """Residual blocks of a convolution, a gated linear unit and a linear layer."""

    def __init__(self, width: int, hidden_width: int, block_count: int) -> None:
        super().__init__()
        self.quality_embedding = nn.Parameter(torch.zeros(width))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                Convolution(width, 2 * hidden_width), nn.GLU(), Pointwise(hidden_width, width)
            )
            for _ in range(block_count)
        )

    def forward(self, x: Tensor, quality: Tensor) -> Tensor:
        """Maps ``(B, h, w, width)`` to the same shape, given the ``(B,)`` qualities."""
        x = x + ((quality[:, None, None, None] - 50) / 25 * self.quality_embedding).to(x.dtype)
        for block in self.blocks:
            x = block(x).add_(x)
        return x


class Refinement(nn.Module):
    """Adjusts the latent before quantization, towards values that code and decode better."""

    def __init__(self) -> None:
        super().__init__()
        self.from_latent = Pointwise(2 * CHANNEL_COUNT, _LATENT_WIDTH)
        self.stack = ResidualStack(_LATENT_WIDTH, _LATENT_HIDDEN_WIDTH, block_count=4)
        self.to_latent = _zero_parameters(Pointwise(_LATENT_WIDTH, CHANNEL_COUNT))

    def forward(self, values: Tensor, quality: Tensor) -> Tensor:
        """Returns the correction of ``(B, 192, h, w)`` values, in steps."""
        signed = _compress_values(values)
        x = self.stack(self.from_latent(torch.cat([signed, signed.abs()], dim=3)), quality)
        return (_LATENT_OUTPUT_SCALE * self.to_latent(x)).movedim(3, 1)


class Enhancement(nn.Module):
    """Estimates the quantization error: first in the latent, then in the decoded pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.from_latent = Pointwise(CHANNEL_COUNT + STATE_WIDTH, _LATENT_WIDTH)
        self.latent_stack = ResidualStack(_LATENT_WIDTH, _LATENT_HIDDEN_WIDTH, block_count=4)
        self.to_latent = _zero_parameters(Pointwise(_LATENT_WIDTH, CHANNEL_COUNT))
        self.to_cells = Pointwise(_LATENT_WIDTH, _CELLS_PER_SIDE**2 * _PIXEL_WIDTH)
        self.from_pixels = Convolution(_CELL_VALUE_COUNT, _PIXEL_WIDTH)
        self.pixel_stack = ResidualStack(_PIXEL_WIDTH, _PIXEL_HIDDEN_WIDTH, block_count=3)
        self.to_pixels = _zero_parameters(Convolution(_PIXEL_WIDTH, _CELL_VALUE_COUNT))

    def correct_latent(
        self, values: Tensor, state: Tensor, quality: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the corrected ``(B, 192, h, w)`` values, and features for the pixel network."""
        x = torch.cat([_compress_values(values).to(state.dtype), state.movedim(1, 3)], dim=3)
        features = self.latent_stack(self.from_latent(x), quality)
        correction = self.to_latent(features).movedim(3, 1)
        return values.add(correction, alpha=_LATENT_OUTPUT_SCALE), features

    def correct_images(
        self, images: Tensor, features: Tensor, quality: Tensor, step: Tensor
    ) -> Tensor:
        """Returns the corrected ``(B, 3, 8h, 8w)`` images, given the ``(B, 1, 1, 1)`` steps."""
        cells = to_blocks(images, _CELL_SIZE)
        # Artefacts do not depend on the local mean, which would dominate the input at small steps.
        means = _average_neighbourhood(cells.mean(dim=4))
        x = self.from_pixels((cells - means[..., None]).flatten(3) * (_PIXEL_INPUT_SCALE / step))
        upsampled = self.to_cells(features).unflatten(3, (_CELLS_PER_SIDE, _CELLS_PER_SIDE, -1))
        x = self.pixel_stack(x + upsampled.transpose(2, 3).reshape(x.shape), quality)
        return images.addcmul(
            from_blocks(self.to_pixels(x), _CELL_SIZE), _PIXEL_OUTPUT_SCALE * step
        )


def _zero_parameters[Layer: nn.Module](layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _average_neighbourhood(x: Tensor) -> Tensor:
    """Averages ``(B, h, w, C)`` over 3 x 3 positions."""
    planes = x.movedim(3, 1).contiguous()
    return F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False).movedim(1, 3)


def _compress_values(values: Tensor) -> Tensor:
    """Maps ``(B, C, h, w)`` values to signed logarithms, with channels last and high-pass means."""
    details, means = values.movedim(1, 3).split(CHANNEL_COUNT - MEAN_CHANNEL_COUNT, dim=3)
    x = torch.cat([details, means - _average_neighbourhood(means)], dim=3)
    # With a constant sign that is never 0, the derivative at 0 is 1, as it should be.
    sign = torch.ones((), dtype=x.dtype, device=x.device).copysign(x.detach())
    return (x * sign).add_(1).log() * sign  # log1p is five times slower on a CPU.
