"""The codec's invertible front end: a lapped opponent-colour transform, then contrast masking."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._utils.devices import disable_autocast
from ..layers import Layer
from ..layers.spatial.dct import build_dct_matrix
from .tiles import from_blocks, to_blocks

BLOCK_SIZE = 8
CHANNEL_COUNT = 3 * BLOCK_SIZE**2
MEAN_CHANNEL_COUNT = (
    3  # The last channels of a latent are block means, which vary slowly over space.
)

# The initial edge filter, which mixes the differences of pixels mirrored at the edge.
_INITIAL_LAPPING = [
    [1.0, 0.6, 0.1, 0.2],
    [-0.5, 0.8, 0.4, 0.1],
    [0.1, -0.4, 1.0, 0.2],
    [-0.1, 0.0, -0.2, 1.1],
]
_COLOUR_RANK_FACTORS = (1, 9, 25)  # Chroma has the variance of luma at 3 and 5 times the frequency.
_PREDICTION_DIVISOR = 8  # A block mean's coefficient is 8 times the pixels' value.

# The largest u + v of each band but the last, in luma and in the two chroma channels.
_BAND_EDGES = ((2, 4, 7), (2,), (2,))
_LUMA_BAND_COUNT, _BAND_COUNT = 4, 6
_MAX_EXPONENT = 0.7  # Bounded, so that the fixed-point iteration converges.
_INITIAL_DAMPING, _ITERATION_COUNT = 0.7, 6


def _list_coefficients() -> list[tuple[int, int, int]]:
    """Returns each channel's colour and frequencies, by descending variance with the means last."""

    def get_sort_key(coefficient: tuple[int, int, int]) -> tuple[bool, int]:
        colour, u, v = coefficient
        return u == v == 0, (u * u + v * v + (u + v) ** 2) * _COLOUR_RANK_FACTORS[colour]

    coefficients = [
        (colour, u, v) for colour in range(3) for u in range(BLOCK_SIZE) for v in range(BLOCK_SIZE)
    ]
    return sorted(coefficients, key=get_sort_key)


def _invert_matrix(matrix: Tensor) -> Tensor:
    # Unlike inverse(), this does not synchronise with an accelerator to check for singularity.
    return torch.linalg.inv_ex(matrix).inverse


def _pad_border(x: Tensor) -> Tensor:
    """Replicates one position on each side, and returns the result with channels last."""
    # torch.compile expects wrong strides for the gradient of F.pad on a channels-last input.
    x = x.movedim(1, 3)
    for dim in (1, 2):
        x = torch.cat([x.narrow(dim, 0, 1), x, x.narrow(dim, -1, 1)], dim)
    return x.movedim(3, 1)


def _filter_edges(images: Tensor, matrix: Tensor) -> Tensor:
    """Applies ``matrix`` to the pixels around each inner block edge, along both axes."""
    half = BLOCK_SIZE // 2
    for dim in (3, 2):
        first, inner, last = images.split([half, images.shape[dim] - BLOCK_SIZE, half], dim)
        inner = inner.unflatten(dim, (inner.shape[dim] // BLOCK_SIZE, BLOCK_SIZE))
        inner = inner @ matrix.T if dim == 3 else matrix @ inner
        images = torch.cat([first, inner.flatten(dim, dim + 1), last], dim)
    return images


class LappedTransform(Layer):
    """A learned transform of overlapping blocks, from ``(B, 3, 8h, 8w)`` to ``(B, 192, h, w)``.

    A filter across block edges precedes a matrix on each block, which starts as opponent colours
    times the DCT. What the neighbouring block means predict of the rest is then subtracted.
    For any parameters, the inverse is exact and a flat image has only means.

    >>> LappedTransform()(torch.ones(1, 3, 16, 16))[0, :, 0, 0].abs().gt(1e-4).nonzero()
    tensor([[189]])
    """

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        opponent = F.normalize(torch.tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1]]).double(), dim=1)
        dct = build_dct_matrix(BLOCK_SIZE)
        rows = [opponent[c].kron(dct[u].kron(dct[v])) for c, u, v in _list_coefficients()]
        self.register_buffer("basis", torch.stack(rows).float(), persistent=False)

        self.lapping = nn.Parameter(torch.tensor(_INITIAL_LAPPING))
        self.mixing = nn.Parameter(torch.zeros(CHANNEL_COUNT - MEAN_CHANNEL_COUNT, CHANNEL_COUNT))
        self.prediction = nn.Parameter(
            torch.zeros(CHANNEL_COUNT - MEAN_CHANNEL_COUNT, MEAN_CHANNEL_COUNT, 3, 3)
        )

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        return x.ndim == 3

    def _build_edge_filter(self, like: Tensor) -> Tensor:
        # Only differences between mirrored pixels change, which keeps flat regions flat.
        eye = torch.eye(BLOCK_SIZE // 2, dtype=like.dtype, device=like.device)
        differences = torch.cat([eye.flip(0), -eye], dim=1)
        change = differences.T @ (self.lapping.to(like) - eye) @ differences / 2
        return torch.block_diag(eye, eye) + change

    def _build_synthesis(self, like: Tensor) -> Tensor:
        basis = self.basis.to(like)
        return basis + F.pad(self.mixing.to(like) @ basis, (0, 0, 0, MEAN_CHANNEL_COUNT))

    def _predict_details(self, latent: Tensor) -> Tensor:
        kernel = self.prediction.to(latent) / _PREDICTION_DIVISOR
        kernel = F.pad(
            kernel - kernel.mean(dim=(2, 3), keepdim=True), (0,) * 7 + (MEAN_CHANNEL_COUNT,)
        )
        means = _pad_border(latent[:, -MEAN_CHANNEL_COUNT:])
        return F.conv2d(means, kernel)

    def _forward(self, x: Tensor) -> Tensor:
        blocks = to_blocks(_filter_edges(x - 0.5, self._build_edge_filter(x)), BLOCK_SIZE).flatten(
            3
        )
        latent = (blocks @ _invert_matrix(self._build_synthesis(x))).movedim(3, 1)
        return latent - self._predict_details(latent)

    def _inverse(self, y: Tensor) -> Tensor:
        blocks = (y + self._predict_details(y)).movedim(1, 3) @ self._build_synthesis(y)
        return (
            _filter_edges(
                from_blocks(blocks, BLOCK_SIZE), _invert_matrix(self._build_edge_filter(y))
            )
            + 0.5
        )

    def _log_det(self, x: Tensor) -> Tensor:
        rows, columns = (side // BLOCK_SIZE for side in x.shape[2:])
        edges = 3 * BLOCK_SIZE * (2 * rows * columns - rows - columns)
        across, within = (
            self._build_edge_filter(x).slogdet()[1],
            self._build_synthesis(x).slogdet()[1],
        )
        return (edges * across - rows * columns * within).repeat(len(x))


class Masking(nn.Module):
    r"""Divisive normalization by local contrast, which moves errors into texture.

    .. math:: z = a / D, \qquad D = \left(\frac{1 + p}{1 + p / r}\right)^\alpha, \qquad p = H * z^2

    The pool :math:`p` sums six frequency bands over 3 x 3 blocks. It is taken over the *responses*,
    as in a feedback circuit: the decoder's ``inverse`` is then explicit, and ``forward`` iterates.
    Block means pass unchanged. Shape: ``(B, 192, h, w)`` in and out.

    >>> masking, latent = Masking(), 0.1 * torch.randn(1, 192, 4, 4)
    >>> torch.allclose(masking.inverse(masking(latent)), latent, atol=1e-3)
    True
    """

    bands: Tensor

    def __init__(self) -> None:
        super().__init__()
        band = [
            _LUMA_BAND_COUNT * (c > 0) + sum(u + v > e for e in _BAND_EDGES[c])
            for c, u, v in _list_coefficients()
        ]
        bands = F.one_hot(torch.tensor(band)).float()
        bands[-MEAN_CHANNEL_COUNT:] = 0
        self.register_buffer("bands", bands, persistent=False)

        window = torch.tensor([1.0, 3.0, 1.0])
        self.log_pool = nn.Parameter(
            window.outer(window).mul(0.8).log().repeat(_BAND_COUNT, _BAND_COUNT, 1, 1)
        )
        self.log_range = nn.Parameter(torch.full((_BAND_COUNT, 1, 1), 3.0))
        self.logit_exponent = nn.Parameter(torch.zeros(_BAND_COUNT, 1, 1))

    def _compute_exponent(self) -> Tensor:
        return _MAX_EXPONENT * self.logit_exponent.sigmoid()

    def _compute_energy(self, latent: Tensor) -> Tensor:
        return (latent.movedim(1, 3).square() @ self.bands).movedim(3, 1)

    def _compute_log_divisor(self, energy: Tensor) -> Tensor:
        pool = F.conv2d(_pad_border(energy), self.log_pool.exp())
        return self._compute_exponent() * ((1 + pool) / (1 + pool / self.log_range.exp())).log()

    def _scale_bands(self, latent: Tensor, log_factor: Tensor) -> Tensor:
        return latent * (log_factor.movedim(1, 3) @ self.bands.T).exp().movedim(3, 1)

    def forward(self, latent: Tensor) -> Tensor:
        """Returns the responses to the ``(B, 192, h, w)`` coefficients ``latent``."""
        energy = self._compute_energy(latent)
        log_divisor = _INITIAL_DAMPING * self._compute_log_divisor(energy)
        for _ in range(_ITERATION_COUNT):
            target = self._compute_log_divisor(energy * (-2 * log_divisor).exp())
            log_divisor = log_divisor.lerp(target, 1 / (1 + self._compute_exponent()))
        return self._scale_bands(latent, -log_divisor)

    def inverse(self, latent: Tensor) -> Tensor:
        """Returns the coefficients of the ``(B, 192, h, w)`` responses ``latent``."""
        return self._scale_bands(latent, self._compute_log_divisor(self._compute_energy(latent)))


class Transform(nn.Module):
    """The default encoder: :class:`LappedTransform`, then :class:`Masking`, always in float32.

    >>> transform, images = Transform(), torch.rand(1, 3, 16, 24)
    >>> latent = transform(images)
    >>> latent.shape, torch.allclose(transform.inverse(latent), images, atol=1e-2)
    (torch.Size([1, 192, 2, 3]), True)
    """

    def __init__(self) -> None:
        super().__init__()
        self.lapped = LappedTransform()
        self.masking = Masking()

    def forward(self, images: Tensor) -> Tensor:
        """Maps sRGB ``images`` ``(B, 3, 8h, 8w)`` to the latent ``(B, 192, h, w)``."""
        with disable_autocast(images):
            return self.masking(self.lapped(images))

    def inverse(self, latent: Tensor) -> Tensor:
        """Maps a ``latent`` ``(B, 192, h, w)`` to sRGB images ``(B, 3, 8h, 8w)``."""
        with disable_autocast(latent):
            return self.lapped.inverse(self.masking.inverse(latent))
