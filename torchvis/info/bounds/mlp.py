"""A small multilayer perceptron, and its training with early stopping."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ...flows.fitting.adam import AveragedAdam

WIDTH, BATCH_SIZE = 64, 256
# Steps between evaluations. Training stops once a stage gains under MIN_STAGE_GAIN nats.
STAGE_STEPS, MIN_STAGE_GAIN = (40, 40, 80, 160, 320, 640, 640), 0.004
# Training lasts at least MIN_STAGES. A high-order dependence shows only after a plateau, so a
# network that has neither found nor overfitted PLATEAU_SCORE nats trains for PLATEAU_STAGES.
MIN_STAGES, PLATEAU_STAGES, PLATEAU_SCORE = 2, 5, 0.02
# The learning rate halves after DECAY_STEPS.
LEARNING_RATE, DECAY_STEPS = 0.015, 600
# Decoupled weight decay, times the number of training rows. Since a gate and a row of the first
# matrix multiply, it is a group lasso on the inputs, which removes nuisance columns.
WEIGHT_DECAY = 500
# The gates learn this much faster than the other weights.
GATE_GAIN = 2
# The number of tensors of one network.
TENSOR_COUNT = 7


def initialise_mlp(input_count: int, output_count: int, generator: torch.Generator) -> list[Tensor]:
    """Returns the weights of a network with two hidden layers whose output is zero."""

    def draw_normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    return [
        torch.full((input_count,), 1 / GATE_GAIN),
        draw_normal(input_count, WIDTH) / input_count**0.5,
        draw_normal(WIDTH) / 2,
        draw_normal(WIDTH, WIDTH) / WIDTH**0.5,
        torch.zeros(WIDTH),
        torch.zeros(WIDTH, output_count),
        torch.zeros(output_count),
    ]


def apply_mlp(weights: list[Tensor], x: Tensor) -> Tensor:
    """Returns the outputs ``(N, output_count)`` for inputs ``(N, input_count)``."""
    gates, first, first_bias, second, second_bias, last, last_bias = weights
    hidden = F.silu(torch.addmm(first_bias, x * (GATE_GAIN * gates), first))
    hidden = hidden + F.silu(torch.addmm(second_bias, hidden, second))
    return torch.addmm(last_bias, hidden, last)


def train_weights(
    initial: list[Tensor],
    compute_loss: Callable[[list[Tensor], Tensor], Tensor],
    compute_score: Callable[[list[Tensor]], float],
    rows: Tensor,
    generator: torch.Generator,
    score_threshold: float = -math.inf,
) -> list[Tensor]:
    """Trains in stages of doubling length, and returns the weights with the best held-out score.

    Arguments:
        initial: The initial weights.
        compute_loss: Takes the weights and the indices of a batch.
        compute_score: Takes the weights, and returns the held-out information in nats.
        rows: The indices of the training rows.
        generator: Draws the batches.
        score_threshold: Another model's score. Training stops once it cannot be reached.
    """
    optimiser = AveragedAdam(initial, rows.new_zeros((), dtype=torch.float32))
    best = optimiser.copy_averaged_weights()
    best_score, decay = compute_score(best), min(WEIGHT_DECAY / len(rows), 0.5)
    for stage, step_count in enumerate(STAGE_STEPS, 1):
        shape = (step_count, min(BATCH_SIZE, len(rows)))
        # Sampling without replacement keeps a row from being its own negative in a batch.
        epoch_count = -(-step_count // (len(rows) // shape[1]))
        usable = len(rows) // shape[1] * shape[1]
        order = [
            torch.randperm(len(rows), generator=generator)[:usable] for _ in range(epoch_count)
        ]
        for batch in rows[torch.cat(order).to(rows.device)].view(-1, shape[1])[:step_count]:
            with torch.enable_grad():
                loss = compute_loss(optimiser.weights, batch)
                gradients = torch.autograd.grad(loss, optimiser.weights)
            rate = LEARNING_RATE / (1 + optimiser.step_count / DECAY_STEPS)
            optimiser.flat.mul_(1 - rate * decay)
            optimiser.update_weights(gradients, rate)
        weights = optimiser.copy_averaged_weights()
        gain = compute_score(weights) - best_score
        if gain > 0:
            best, best_score = weights, best_score + gain
        is_on_plateau = best_score < PLATEAU_SCORE and gain > -PLATEAU_SCORE
        remaining_gain = gain * (len(STAGE_STEPS) - stage) / 2
        can_improve = gain > MIN_STAGE_GAIN and best_score + remaining_gain > score_threshold
        if stage >= (PLATEAU_STAGES if is_on_plateau else MIN_STAGES) and not can_improve:
            break
    return best
