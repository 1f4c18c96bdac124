"""Calibration and combination of classifiers."""

import torch
from torch import Tensor

# Newton iterations, the step sizes of their line search, and the least gain in nats per row.
ITERATIONS, STEP_SIZES, TOLERANCE = 15, (1, 0.5, 0.2, 0.05), 2e-4
# A Gaussian prior on the weights, in rows, keeps them finite for separable classes.
WEIGHT_PRECISION = 0.2
INITIAL_NOISE_RATE = 0.02
# The floor keeps exponentials out of the subnormal range, where a CPU is slow.
MIN_LOG_POSTERIOR = -30


def stack_classifiers(logits: Tensor, labels: Tensor, log_prior: Tensor) -> Tensor:
    r"""Returns each row's ``ln q(label | x) / p(label)`` under the best pool of classifiers.

    .. math:: q = (1 - \epsilon) \operatorname{softmax}(\ln p + \sum_m w_m l_m) + \epsilon p

    The rate :math:`\epsilon` models label noise, and bounds the cost of one confident error. The
    few parameters are fitted to the held-out rows by EM with Newton steps, and Akaike's penalty is
    subtracted for them.

    Arguments:
        logits: Log-likelihood ratios ``(2, M, N, K)`` of ``M`` classifiers, on held-out rows and
            on training rows.
        labels: The classes ``(2, N)``.
        log_prior: The logarithms of the class frequencies ``(K,)``.
    """
    weights, noise_rate = _fit_pool(logits[0], labels[0], log_prior)
    terms = torch.stack(
        [_evaluate_pool(*pair, log_prior, weights, noise_rate)[0] for pair in zip(logits, labels)]
    ).double()
    # Fitting cannot have gained more than the loss that is left, which is 0 for separable classes.
    loss = float((-log_prior[labels[0]] - terms[0]).sum())
    terms[0] -= min(len(weights) / 2, loss) / labels.shape[1]
    return terms


def _evaluate_pool(
    logits: Tensor, labels: Tensor, log_prior: Tensor, weights: Tensor, noise_rate: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns each row's log-ratio ``(N,)``, and the log-posteriors ``(N, K)`` without noise."""
    log_posterior = (torch.tensordot(weights, logits, 1) + log_prior).log_softmax(1)
    log_ratios = log_posterior.gather(1, labels[:, None])[:, 0] - log_prior[labels]
    return torch.logaddexp(log_ratios + (-noise_rate).log1p(), noise_rate.log()), log_posterior


def _fit_pool(logits: Tensor, labels: Tensor, log_prior: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the weights of the classifiers, and the rate of label noise."""
    count, n = logits.shape[:2]
    logits = logits - logits.gather(2, labels.expand(count, n)[..., None])
    identity = torch.eye(count).to(logits)

    def compute_objective(weights: Tensor, noise_rate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        terms, log_posterior = _evaluate_pool(logits, labels, log_prior, weights, noise_rate)
        return terms.sum() - WEIGHT_PRECISION * weights.square().sum() / 2, terms, log_posterior

    noise_rate = logits.new_tensor(INITIAL_NOISE_RATE)
    starts = [*identity, identity.mean(0), 0 * identity[0]]
    weights = max(starts, key=lambda start: float(compute_objective(start, noise_rate)[0]))
    objective, terms, log_posterior = compute_objective(weights, noise_rate)
    for _ in range(ITERATIONS):
        responsibilities = 1 - (noise_rate.log() - terms).exp()
        weighted = logits * log_posterior.clamp_(min=MIN_LOG_POSTERIOR).exp_()
        means = weighted.sum(2)
        hessian = weighted.mul_(responsibilities[:, None]).flatten(1) @ logits.flatten(1).T
        hessian += WEIGHT_PRECISION * identity - (means * responsibilities) @ means.T
        gradient = -means @ responsibilities - WEIGHT_PRECISION * weights
        direction = torch.linalg.solve_ex(hessian, gradient).result
        new_rate = (1 - responsibilities.mean()).clamp(1 / n, 1 - 1 / n)
        for step_size in STEP_SIZES:
            candidate = compute_objective(weights + step_size * direction, new_rate)
            if candidate[0] > objective:
                break
        else:
            break
        weights, noise_rate = weights + step_size * direction, new_rate
        gain = candidate[0] - objective
        objective, terms, log_posterior = candidate
        if gain < TOLERANCE * n:
            break
    return weights, noise_rate
