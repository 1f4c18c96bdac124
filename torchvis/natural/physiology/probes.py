"""Recording of a unit and stimulus sweeps, for the visual and the auditory experiments."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..._utils.modules import use_eval_mode

Levels = Sequence[float]


class Curves(NamedTuple):
    """The responses of a unit on a grid of two stimulus parameters.

    >>> curves = sweep_stimuli("contrast", [1, 2], "gain", [10], lambda x, gain: x * gain)
    >>> curves.x, curves.series, curves.responses
    ([1, 2], [10], tensor([[10, 20]]))
    """

    x_name: str
    """The name and unit of the parameter that varies along a curve."""
    x: list[float]
    """Its values."""
    series_name: str
    """The name and unit of the parameter that differs between curves."""
    series: list[float]
    """Its values."""
    responses: Tensor
    """``(len(series), len(x))``."""


def sweep_stimuli(
    x_name: str, x: Levels, series_name: str, series: Levels, respond: Callable[..., float]
) -> Curves:
    """Calls ``respond(value, level)`` for each value in ``x`` and each level in ``series``."""
    responses = torch.tensor([[respond(value, level) for value in x] for level in series])
    return Curves(x_name, list(x), series_name, list(series), responses)


def make_octave_grid(
    centre: float, below: float, above: float, steps_per_octave: int
) -> list[float]:
    """Returns geometrically spaced values from ``below`` to ``above`` octaves around ``centre``.

    >>> make_octave_grid(4, below=1, above=2, steps_per_octave=1)
    [2.0, 4.0, 8.0, 16.0]
    """
    steps = range(-int(below * steps_per_octave), int(above * steps_per_octave) + 1)
    return [centre * 2 ** (step / steps_per_octave) for step in steps]


@torch.no_grad()
def record_channel(module: nn.Module, stimuli: Tensor, channel: int) -> Tensor:
    """Returns ``module(stimuli)[:, channel]`` in evaluation mode, and restores the modes."""
    reference = next(chain(module.parameters(), module.buffers()), stimuli)
    dtype = next(module.parameters(), stimuli).dtype
    with use_eval_mode(module):
        output = module(stimuli.to(reference.device, dtype))
    if not isinstance(output, Tensor) or output.ndim < 2 or not 0 <= channel < output.shape[1]:
        description = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise ValueError(
            f"got {description} from the module, expected (B, C, ...) with channel {channel}"
        )
    return output[:, channel].float().cpu()
