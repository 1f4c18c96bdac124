"""Von Kries adaptation, and the white of a scene."""

import torch
from torch import Tensor

from ..._utils.checks import CheckSchedule, as_colours, as_float
from ..._utils.devices import get_constant
from ..base import ColourLayer, sum_over_positions
from ..channels import broadcast_channels
from ..state import Positive, Values
from .spaces import D65, XYZ_TO_LMS

# This much D65 is added to every pixel, so that a black image has a white.
BLACK_LEVEL = 1e-9
# A white's luminance counts as at least this fraction of its mean cone response.
MIN_LUMINANCE_FRACTION = 0.01
_WHITE_AND_LUMINANCE = tuple(D65.tolist()), tuple(XYZ_TO_LMS.inverse()[1].tolist())
# Shared by all instances, because `Pathway.adapted_to` builds one in every training step.
_WHITE_SCHEDULE = CheckSchedule()


class VonKries(ColourLayer):
    """Divides each cone response by that to white: :math:`y_c = x_c / w_c` (Malo 2020, 2.1).

    Shape: linear LMS ``(B, 3, ...)`` in and out.

    Arguments:
        white: The cone responses to white: ``(3,)``, or ``(B, 3)`` for one per image.
        learnable: Whether the white is trained.

    >>> VonKries(white=(2.0, 4.0, 8.0))(torch.ones(1, 3))
    tensor([[0.5000, 0.2500, 0.1250]])
    """

    def __init__(self, white: Values = D65, learnable: bool = False) -> None:
        super().__init__()
        self.white = Positive("white", white, learnable, schedule=_WHITE_SCHEDULE)
        if (shape := tuple(self.white.start.shape))[-1:] != (3,) or len(shape) > 2:
            raise ValueError(f"got a white of shape {shape}, expected (3,) or (B, 3)")

    def _get_white(self, x: Tensor) -> Tensor:
        white = self.white(x)
        if white.ndim == 2 and len(white) not in (1, len(x)):
            raise ValueError(f"got {len(x)} images for {len(white)} whites, expected one each")
        return white

    def _forward(self, x: Tensor) -> Tensor:
        return x / broadcast_channels(self._get_white(x), x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y * broadcast_channels(self._get_white(y), y)

    def _log_det(self, x: Tensor) -> Tensor:
        return sum_over_positions(-self._get_white(x).log().sum(-1), x)


def estimate_white(lms: Tensor, order: float = 6.0) -> Tensor:
    r"""Estimates each scene's white as :math:`w_c \propto (\mathrm{E}\, x_c^p)^{1/p}`.

    The white has luminance 1, so adapting to it keeps a dark scene dark. Black gives D65.

    Arguments:
        lms: Cone responses, ``(B, 3, H, W)`` or ``(3, H, W)``.
        order: :math:`p`. 1 is the grey-world rule, and a large one selects the brightest colour.

    Returns:
        The cone responses to white, ``(B, 3)`` or ``(3,)``.

    >>> estimate_white(0.3 * D65.float().view(1, 3, 1, 1))
    tensor([[1.0636, 0.9102, 0.5773]])
    """
    if lms.ndim == 3:
        return estimate_white(lms[None], order)[0]
    cones = as_colours(as_float(lms)).flatten(2)
    daylight, to_luminance = get_constant(_WHITE_AND_LUMINANCE, cones)
    cones = cones.clamp(min=0) + BLACK_LEVEL * daylight[:, None]
    peak = cones.detach().amax(2, keepdim=True)
    white = peak[..., 0] * ((cones / peak) ** order).mean(2) ** (1 / order)
    luminance = (white * to_luminance).sum(1, keepdim=True)
    return white / torch.maximum(luminance, MIN_LUMINANCE_FRACTION * white.mean(1, keepdim=True))
