"""The post-filter of model version 1."""

import torch.nn.functional as F
from torch import Tensor, nn

from .tiles import from_blocks, to_blocks

_CELL_SIZE = 2  # The filter works on cells of this many pixels a side.
_WIDTH = 32
_INPUT_SCALE, _OUTPUT_DIVISOR = 5, 40  # These bring typical inputs and corrections near 1.


def _create_convolution(input_count: int, output_count: int) -> nn.Conv2d:
    return nn.Conv2d(input_count, output_count, 3, padding=1)


class Restoration(nn.Module):
    """A small residual network that removes ringing from ``(B, 3, H, W)`` images of even size.

    It reads and corrects them in units of the quantizer's ``(B, 1, 1, 1)`` steps, so one network
    serves every quality.
    """

    def __init__(self) -> None:
        super().__init__()
        self.from_pixels = _create_convolution(3 * _CELL_SIZE**2, _WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                _create_convolution(_WIDTH, _WIDTH),
                nn.Hardtanh(inplace=True),
                _create_convolution(_WIDTH, _WIDTH),
            )
            for _ in range(4)
        )
        self.to_pixels = _create_convolution(_WIDTH, 3 * _CELL_SIZE**2)
        for parameter in self.to_pixels.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor, step: Tensor) -> Tensor:
        """Returns the corrected images."""
        # Artefacts do not depend on the local mean, which would dominate the input at small steps.
        means = F.avg_pool2d(
            images, 3 * _CELL_SIZE, _CELL_SIZE, _CELL_SIZE, count_include_pad=False
        )
        cells = to_blocks(images, _CELL_SIZE) - means.movedim(1, 3)[..., None]
        x = self.from_pixels((cells.flatten(3) * (_INPUT_SCALE / step)).movedim(3, 1))
        for block in self.blocks:
            x = block(x).add_(x)
        return images + from_blocks(self.to_pixels(x).movedim(1, 3), _CELL_SIZE) * (
            step / _OUTPUT_DIVISOR
        )
