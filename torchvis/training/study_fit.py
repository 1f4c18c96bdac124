"""Fitting a metric to several studies at once."""

from collections.abc import Sequence
from typing import override

import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor, nn

from ..quality.base import FittedComparison
from ..quality.masking import MaskedScale
from .metric_fit import LOG_FLOOR, MetricFit
from .sampled_energies import SampledEnergies
from .studies import MAX_STUDY_COUNT, Batch

VALIDATION_BATCH_SIZE = 64
# The mean slope, in logits per unit of log distance, of the curves that predict a pair's rank and
# a choice. The first fixes the metric's dynamic range, and the midpoint its unit.
RANK_SLOPE, CHOICE_SLOPE, LOG_MIDPOINT = 1.5, 2.5, -0.15
RANK_VARIANCE = 1 / 12  # That of the uniform distribution.
NOISE_PAIR_STRIDE = 4  # The noise penalty needs second derivatives, so it uses every fourth pair.
# Below 0.5, a pooling exponent makes the slope infinite wherever its change is 0. Such a term adds
# little to the value, but dominates the gradient. Near 2, a few samples decide the value, which
# then depends on their grid.
POOLING_EXPONENT_RANGE, EXPONENT_WEIGHT = (0.7, 1.8), 0.1


class StudyFit(MetricFit):
    """Fits a metric to :class:`Studies`, and saves its parameters as ``weights.pt``.

    Each database has its own logistic curve from the metric's logarithm to a pair's rank, so only
    the ranking within a study counts. The loss of the scores is the fraction of the ranks'
    variance that is left. Choices add their cross-entropy, and psychophysics the variance of the
    logarithm over stimuli that people perceive as equal.

    Arguments:
        metric: A learnable ``PerceptualDistance`` or ``InformationFidelity``.
        best: The metric's value for equal images.
        mid_scale: The difference from ``best`` that a mid-scale distortion is fitted to.
        study_weights: The relative weight of each database, in order; by default equal.
        choice_weight: The weight of the choices' loss.
        noise_weight: The weight of the penalty on values that added noise would improve.
        psychophysics_weight: The weight of the psychophysical loss.
        learning_rate: Adam's peak rate.
        weight_decay: The L2 penalty on each parameter's change from its initial value.

    >>> from torchvis.quality import PerceptualDistance
    >>> StudyFit(PerceptualDistance(learnable=True)).hparams.best
    0.0
    """

    metric: FittedComparison
    curve_rate_factor = 0.3

    def __init__(
        self,
        metric: FittedComparison,
        best: float = 0.0,
        mid_scale: float = 1.0,
        study_weights: Sequence[float] = (),
        choice_weight: float = 0.3,
        psychophysics_weight: float = 0.003,
        noise_weight: float = 0.2,
        learning_rate: float = 0.2,
        weight_decay: float = 1e-5,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="metric")
        self.metric, self.best, self.mid_scale = metric, best, mid_scale
        self.study_weights, self.noise_weight = list(study_weights), noise_weight
        self.choice_weight, self.psychophysics_weight = choice_weight, psychophysics_weight
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        # The log slope and the midpoint of each database's curve; the last row is the choices'.
        self.curves = nn.Parameter(torch.zeros(MAX_STUDY_COUNT + 1, 2))

    @override
    def training_step(self, batch: Batch) -> Tensor:
        sizes = [len(t) * (1 if k == "scores" else 2) for k, t in zip(batch.kinds, batch.targets)]
        sources = list(
            zip(batch.kinds, self._compute_levels(batch.energies).split(sizes), batch.targets)
        )

        def select_kind(kind: str) -> list[Tensor]:
            parts = [source[1:] for source in sources if source[0] == kind]
            return [torch.cat(column) for column in zip(*parts)]

        levels, ranks = (x.view(batch.kinds.count("scores"), -1) for x in select_kind("scores"))
        weights = self.study_weights or [1.0] * len(levels)
        if len(weights) != len(levels):
            raise ValueError(f"got {len(weights)} study_weights, expected {len(levels)}")
        curves = self.curves[: len(levels), :, None]
        log_slope, midpoint = (curves - curves.mean(0)).unbind(1)
        logits = RANK_SLOPE * log_slope.exp() * (levels - midpoint - LOG_MIDPOINT)
        errors = (logits.sigmoid() - ranks).square().mean(1) / RANK_VARIANCE
        loss = sum(weight * error for weight, error in zip(weights, errors)) / sum(weights)
        losses = {"score_error": (loss, 1.0)}
        if selected := select_kind("choices"):
            logits = CHOICE_SLOPE * self.curves[-1, 0].exp() * _subtract_pairs(selected[0])
            cross_entropy = F.binary_cross_entropy_with_logits(logits, selected[1])
            losses["choice_error"] = cross_entropy, self.choice_weight
        if selected := select_kind("psychophysics"):
            variance = F.mse_loss(_subtract_pairs(selected[0]), selected[1]) / 2
            losses["psychophysics_error"] = variance, self.psychophysics_weight
        if self.noise_weight:
            rows = torch.arange(0, ranks.numel(), NOISE_PAIR_STRIDE, device=self.device)
            gain = self._compute_noise_gain(batch.energies.select_rows(rows))
            losses["noise_gain"] = gain, self.noise_weight
        if scales := [scale for scale in self.metric.scales if isinstance(scale, MaskedScale)]:
            exponents = torch.cat([scale.masking.exponent() for scale in scales])
            excess = (exponents - exponents.clamp(*POOLING_EXPONENT_RANGE)).square().sum()
            losses["exponent_excess"] = excess, EXPONENT_WEIGHT
        self.log_dict({f"train/{k}": value for k, (value, _) in losses.items()}, batch_size=1)
        return torch.as_tensor(sum([value * weight for value, weight in losses.values()]))

    @override
    def validation_step(self, name: str) -> None:
        source = self.trainer.datamodule.sources[name]  # type: ignore[attr-defined]
        rows, inverse = source.rows[source.is_held_out].unique(return_inverse=True)
        parts = (source.energies.select_rows(part) for part in rows.split(VALIDATION_BATCH_SIZE))
        on_device = (self.transfer_batch_to_device(part, self.device, 0) for part in parts)
        levels = torch.cat([self._compute_levels(part) for part in on_device]).cpu()[inverse]
        targets = source.targets[source.is_held_out]
        if source.kind == "scores":
            tag, value = "spearman", float(stats.spearmanr(levels[:, 0], targets).statistic)
        else:
            tag, value = "agreement", targets.where(levels[:, 0] > levels[:, 1], 1 - targets).mean()
        self.log(f"validation/{name}/{tag}", value, batch_size=1, rank_zero_only=True)

    def _compute_noise_gain(self, energies: SampledEnergies) -> Tensor:
        """Returns the fraction of the value that well-placed noise removes, to first order.

        Independent noise adds the same energy to the image and to the error. Where that improves
        the value, by replacing lost contrast or by masking, a network learns to add a dither.
        """
        # In float32, the second derivatives of terms near 0 overflow.
        values = [scale.double().requires_grad_() for scale in energies.values]
        weights = [scale.double() for scale in energies.weights]
        levels = self._compute_levels(energies._replace(values=values, weights=weights))
        gradients = torch.autograd.grad(levels.sum(), values, create_graph=True)
        gains = [
            ((gradient[:, 0] + gradient[:, 2]).neg().relu() * scale.detach()[:, ::2].amin(1)).sum()
            for gradient, scale in zip(gradients, values)
        ]
        return torch.stack(gains).sum().float() / len(levels)

    def _compute_levels(self, energies: SampledEnergies) -> Tensor:
        """Returns the logarithm of each pair's difference from the best value."""
        with torch.autocast(self.device.type, enabled=False):
            values = self.metric.score_energies(*energies.get_arguments())
        return ((values - self.best).abs() / self.mid_scale + LOG_FLOOR).log()


def _subtract_pairs(levels: Tensor) -> Tensor:
    return levels[::2] - levels[1::2]
