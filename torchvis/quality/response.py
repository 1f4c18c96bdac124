"""The Euclidean distance between responses, Malo 2020's measure of visibility."""

from torch import Tensor, nn

from .._utils.checks import ValueRange
from ..layers import Pathway
from .base import Comparison, Reduction, compute_rms


class ResponseDistance(Comparison):
    r"""The Euclidean distance of two responses, per sensor (Malo 2020, section 2.2).

    .. math:: d = \lVert S(x) - S(y) \rVert_2 / \sqrt{n}

    Shape: two of ``(B, 3, H, W)`` in; a scalar out, or ``(B,)`` with ``reduction="none"``.

    Arguments:
        model: :math:`S`; by default a :class:`Pathway`. It receives images in [0, 1].
        reduction: ``"mean"`` or ``"sum"`` over the batch, or ``"none"``.
        value_range: As for :class:`PerceptualDistance`.

    >>> import torch
    >>> ResponseDistance(nn.Identity())(torch.ones(3, 8, 8), torch.full((3, 8, 8), 0.75))
    tensor(0.2500)
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        reduction: Reduction = "mean",
        value_range: ValueRange = None,
    ) -> None:
        super().__init__(reduction, value_range)
        self.model = Pathway(value_range=(0, 1)) if model is None else model

    def _compare(self, image: Tensor, reference: Tensor) -> Tensor:
        return compute_rms(self.model(image) - self.model(reference))
