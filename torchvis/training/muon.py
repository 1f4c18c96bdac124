"""An optimizer that trains small networks in few steps."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor

MOMENTUM = 0.95
ADAM_UPDATE_RMS = 0.2  # Typical of Adam, in units of the learning rate.
# Keller Jordan's quintic iteration, which brings every singular value near 1 in five steps.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEP_COUNT = 5


class MuonAdam(torch.optim.Adam):
    """Adam, except that groups marked ``orthogonal=True`` take Muon's orthogonalized momentum.

    ``torch.optim.Muon`` takes neither convolution kernels nor vectors, and a second optimizer
    would rule out Lightning's automatic optimization. Updates are scaled to Adam's usual size.
    """

    @override
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            # Matrices of one shape are updated as a batch, which launches far fewer kernels.
            weights_by_shape = defaultdict(list)
            for weight in group["params"] if group.get("orthogonal") else []:
                if weight.grad is not None:
                    weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group["lr"], group["weight_decay"])
        super().step()
        return loss

    @torch.no_grad()
    def _update_weights(self, weights: list[Any], learning_rate: float, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # Adam expects a step count in every state that it loads.
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))
        matrices = nesterov.flatten(2)
        updates = (
            _orthogonalize_matrices(matrices).to(nesterov.dtype).contiguous().view(nesterov.shape)
        )
        scale = ADAM_UPDATE_RMS * learning_rate * max(matrices.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - learning_rate * decay)
        torch._foreach_sub_(weights, updates.unbind(), alpha=scale)
        for weight in weights:
            weight.grad = None  # Adam then skips it.


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Brings every singular value of ``(B, m, n)`` matrices near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    x = (matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-20)).bfloat16()
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
