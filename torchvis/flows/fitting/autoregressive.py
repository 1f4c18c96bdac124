"""Maximum-likelihood training of the autoregressive step."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..steps.autoregressive import Autoregressive, apply_network
from .adam import AveragedAdam

BATCH_SIZE = 256
# Steps between evaluations. They double, so that a losing candidate wastes little work.
STAGE_STEPS = (80, 120, 200, 400, 800)
# The rate halves after DECAY_STEPS, and falls as 1 / sqrt(d) above FULL_RATE_DIMENSIONS.
LEARNING_RATE, DECAY_STEPS, FULL_RATE_DIMENSIONS = 0.015, 400, 10
# The hidden width grows with the dimension, within the range that is cheap on a CPU.
MIN_WIDTH, WIDTH_PER_DIMENSION, MAX_WIDTH = 64, 5, 256
# In a conditional model, this fraction of the hidden units sees only the condition.
CONDITION_UNIT_FRACTION = 0.75
# The loss is a Student likelihood, so that a few outliers do not dominate the gradient.
LOSS_DEGREES_OF_FREEDOM = 30
# With fewer rows the network only overfits; with more columns it does not converge in time.
MIN_ROWS, MAX_DIMENSIONS = 300, 160


def is_trainable(row_count: int, dimension: int) -> bool:
    """Returns whether the network is worth training on samples of this shape."""
    return row_count >= MIN_ROWS and dimension <= MAX_DIMENSIONS


def train_autoregressive(x: Tensor, seed: int, given: int = 0) -> Iterator[Autoregressive]:
    """Yields the step after each stage of training. The first ``given`` columns pass unchanged."""
    generator = torch.Generator().manual_seed(seed)
    x, (n, d) = x.float(), x.shape
    masks = _build_masks(d, given)
    optimiser = AveragedAdam(_initialise_weights(masks, generator), x, masks)
    weights, nu = optimiser.weights, LOSS_DEGREES_OF_FREEDOM
    for step_count in STAGE_STEPS:
        batches = torch.randint(n, (step_count, min(BATCH_SIZE, n)), generator=generator)
        for rows in batches.to(x.device):
            with torch.enable_grad():
                z, log_det = apply_network(weights, x[rows])
                loss = ((nu + 1) / 2 * (z.square() / nu).log1p().sum() - log_det.sum()) / len(z)
                mixing, *others = torch.autograd.grad(loss, weights)
            mixing = mixing - torch.linalg.inv_ex(weights[0].detach()).inverse.T
            rate = LEARNING_RATE / (1 + (optimiser.step_count + 1) / DECAY_STEPS)
            rate /= max(1, d / FULL_RATE_DIMENSIONS) ** 0.5
            optimiser.update_weights([mixing, *others], rate)
        yield Autoregressive().set_parameters(optimiser.copy_averaged_weights())


def _build_masks(d: int, given: int) -> list[Tensor]:
    """Marks the weights that exist. A hidden unit of degree k sees the first k columns."""
    width = min(max(MIN_WIDTH, WIDTH_PER_DIMENSION * d), MAX_WIDTH)
    degrees = torch.linspace(max(given, 1), d - 1, width, dtype=torch.float32).round()
    if given:
        degrees[: int(CONDITION_UNIT_FRACTION * width)] = given
    columns = torch.arange(d)
    is_free = columns >= given
    shifts = torch.cat([degrees, columns + 1])[:, None] <= columns
    scales = shifts & (torch.arange(width + d) < width)[:, None]
    return [
        is_free[:, None] & is_free,
        columns[:, None] < degrees,
        torch.ones(width),
        degrees[:, None] <= degrees,
        torch.ones(width),
        torch.cat([shifts & is_free, scales & is_free], 1),
        torch.cat([is_free, is_free]),
    ]


def _initialise_weights(masks: list[Tensor], generator: torch.Generator) -> list[Tensor]:
    """Returns weights for which the step is the identity."""

    def draw_normal(mask: Tensor) -> Tensor:
        return torch.randn(mask.shape, generator=generator, dtype=torch.float32)

    first, second = (
        draw_normal(mask) * mask / mask.sum(0).clamp(min=1).float().sqrt()
        for mask in (masks[1], masks[3])
    )
    zeros = [torch.zeros(mask.shape) for mask in masks[4:]]
    return [torch.eye(len(masks[0])), first, draw_normal(masks[2]) / 2, second, *zeros]
