"""Model neurons of the visual cortex and the auditory nerve: filters, then normalization."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..._utils.checks import ImageRange, ValueRange
from ..._utils.files import PathLike
from ..._utils.modules import load_weights
from ...layers.colour.luma import compute_luma
from ..filters.fft_size import find_fft_size
from ..filters.gammatone import Gammatone
from ..filters.pyramid import SteerablePyramid
from .normalization import NeighbourNormalization

PRETRAINED = Path(__file__).with_name("cortex.pt")
# The pyramid scales that peak at 1/8 and 1/16 cycle per pixel.
SCALES = (1, 2)
ORIENTATION_COUNT = 4
CORTICAL_CHANNEL_COUNT = len(SCALES) * ORIENTATION_COUNT
# Padding in pixels: the radius of the coarser filters, so that the FFT does not wrap around.
MARGIN = 32
# Far below the filters' responses to natural signals.
INITIAL_SIGMA = 1e-3
# The delays in a cochlear pool, including 0.
DELAY_COUNT = 4


class SensoryModel(nn.Module):
    """Base class: a linear filter bank followed by a :class:`NeighbourNormalization`.

    ``signals`` are images or sounds, in the shape that the subclass states.

    >>> model, sounds = CochlearModel(), torch.randn(1, 200)
    >>> torch.allclose(model.normalized(sounds) ** 2, model(sounds))
    True
    """

    normalization: NeighbourNormalization

    def forward(self, signals: Tensor) -> Tensor:
        """Returns the normalized responses R to ``signals``."""
        return self._crop_margin(self.normalization(self._filter_with_margin(signals)), signals)

    def normalized(self, signals: Tensor) -> Tensor:
        """Returns the square root of R for ``signals``, with the sign of L."""
        return self._crop_margin(
            self.normalization.normalized(self._filter_with_margin(signals)), signals
        )

    def linear(self, signals: Tensor) -> Tensor:
        """Returns the linear responses L to ``signals``."""
        return self._crop_margin(self._filter_with_margin(signals), signals)

    def maps(self, signals: Tensor) -> Tensor:
        """Returns L for ``signals`` as ``(B, C, H, W)``, the input shape of the normalization."""
        return self.normalization.interior(self._filter_with_margin(signals))

    def fit(
        self, signals: Iterable[Tensor], each: int = 5000, floor: float = 0, seed: int = 0
    ) -> Self:
        """Fits the weights by maximum likelihood, as :meth:`NeighbourNormalization.fit`.

        Arguments:
            signals: A batch, or any iterable of signals of any sizes.
            each: The maximum number of neighbourhoods sampled per signal.
            floor: The minimum sigma, as a fraction of each channel's root mean square.
            seed: The seed of the sampled positions.
        """
        with torch.no_grad():
            neighbourhoods = [
                self.normalization.neighbourhoods(self.maps(signal), each, seed + index)
                for index, signal in enumerate(signals)
            ]
        if not neighbourhoods:
            raise ValueError("got no signals, expected one or more to fit")
        self.normalization.fit(torch.cat(neighbourhoods), floor)
        return self

    def _filter_with_margin(self, signals: Tensor) -> Tensor:
        """Returns L as ``(B, C, H, W)``, extended at each border by the radius of the pool."""
        raise NotImplementedError

    def _crop_margin(self, maps: Tensor, signals: Tensor) -> Tensor:
        """Removes that extension from ``maps``, and restores the batch shape of ``signals``."""
        raise NotImplementedError


class CorticalModel(SensoryModel):
    """The model of Simoncelli's slides: 2 scales, 4 orientations, and 3 x 3 neighbours.

    The filters are undecimated third-derivative bands of the luma. Channels 0 to 3 peak at 0.125
    cycle per pixel and 4 to 7 an octave lower. Channel 0 is the slides' vertical neuron.

    Shape: sRGB ``(B, 3, H, W)`` in, ``(B, 8, H, W)`` out.

    Arguments:
        spacing: The distance between neighbours, from 1 to 16 pixels; doubled at the coarser scale.
            The default is one cycle. Closer filters overlap, and normalization cannot remove the
            resulting correlation.
        learnable: Whether the weights and sigma of the normalization are parameters.
        value_range: The values of black and white, such as ``(-1, 1)``, or ``"imagenet"``. By
            default [0, 1].

    >>> CorticalModel.pretrained()(torch.rand(2, 3, 20, 30)).shape
    torch.Size([2, 8, 20, 30])
    """

    def __init__(
        self, spacing: int = 8, learnable: bool = False, value_range: ValueRange = None
    ) -> None:
        super().__init__()
        if not 1 <= spacing <= MARGIN // 2:
            raise ValueError(f"got spacing={spacing}, expected 1 to {MARGIN // 2} pixels")
        self.image_range = ImageRange(value_range)
        self.pyramid = SteerablePyramid(max(SCALES) + 1, ORIENTATION_COUNT, downsample=False)
        neighbour_mask = torch.zeros(CORTICAL_CHANNEL_COUNT, 5, 5)
        fine_mask, coarse_mask = neighbour_mask.split(ORIENTATION_COUNT)
        fine_mask[:, 1:4, 1:4] = coarse_mask[:, ::2, ::2] = 1
        self.normalization = NeighbourNormalization(
            CORTICAL_CHANNEL_COUNT, neighbour_mask, spacing, INITIAL_SIGMA, learnable
        )

    @classmethod
    def pretrained(
        cls,
        checkpoint: PathLike | None = None,
        learnable: bool = False,
        value_range: ValueRange = None,
    ) -> Self:
        """Loads trained weights.

        Arguments:
            checkpoint: A checkpoint of ``torchvis train normalization``, or a state dict. The
                default was trained on 89 photographs of CID22 (Sneyers, Ben Baruch and Vaxman).
            learnable: Whether the weights and sigma of the normalization are parameters.
            value_range: As in the constructor.
        """
        model = cls(learnable=learnable, value_range=value_range)

        def load_state(saved: dict[str, Any]) -> None:
            state = saved.get("state_dict", saved)
            model.load_state_dict({key.removeprefix("model."): state[key] for key in state})

        load_weights(checkpoint or PRETRAINED, load_state, "a checkpoint of the cortical model")
        return model

    def _filter_with_margin(self, signals: Tensor) -> Tensor:
        grey = compute_luma(signals, self.image_range)
        height, width = grey.shape[1:]
        bottom_padding, right_padding = (
            find_fft_size(n + 2 * MARGIN) - n - MARGIN for n in grey.shape[1:]
        )
        padded = F.pad(
            grey[:, None], (MARGIN, right_padding, MARGIN, bottom_padding), mode="replicate"
        )[:, 0]
        # The bands ignore an offset, but its rounding errors in the FFT are comparable to sigma.
        padded = padded - padded[:, :1, :1].detach()
        start, end = MARGIN - self.normalization.reach[0], MARGIN + self.normalization.reach[0]
        bands = self.pyramid.bands(padded, SCALES)
        return torch.cat(
            [band[..., start : end + height, start : end + width] for band in bands], 1
        )

    def _crop_margin(self, maps: Tensor, signals: Tensor) -> Tensor:
        maps = self.normalization.interior(maps)
        return maps if signals.ndim == 4 else maps[0]


class CochlearModel(SensoryModel):
    """A :class:`Gammatone` bank, each channel normalized by all channels at four delays.

    Shape: ``(..., T)`` in, ``(..., channels, T)`` out.

    Arguments:
        bank: The filters; by default ``Gammatone()``.
        delay: The step between the delays, in samples. The first delay is 0.
        learnable: Whether the weights and sigma of the normalization are parameters.

    >>> CochlearModel()(torch.randn(2, 500)).shape
    torch.Size([2, 16, 500])
    """

    def __init__(
        self, bank: Gammatone | None = None, delay: int = 100, learnable: bool = False
    ) -> None:
        super().__init__()
        self.bank = Gammatone() if bank is None else bank
        causal_mask = F.pad(torch.ones(1, DELAY_COUNT), (0, DELAY_COUNT - 1))
        channel_count = len(self.bank.frequencies)
        self.normalization = NeighbourNormalization(
            channel_count, causal_mask, delay, INITIAL_SIGMA, learnable
        )

    def _filter_with_margin(self, signals: Tensor) -> Tensor:
        responses, radius = self.bank(signals), self.normalization.reach[1]
        return F.pad(responses[None].flatten(0, -3), (radius, radius))[:, :, None]

    def _crop_margin(self, maps: Tensor, signals: Tensor) -> Tensor:
        maps = self.normalization.interior(maps)
        return maps.reshape(*signals.shape[:-1], maps.shape[1], signals.shape[-1])
