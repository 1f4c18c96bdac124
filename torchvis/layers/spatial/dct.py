"""The block cosine transform, weighted by contrast sensitivity."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._utils.checks import as_colours
from ..._utils.devices import is_eager, multiply_matrices
from ..base import Layer
from ..channels import apply_channel_matrix, broadcast_channels, is_channels_last
from ..state import Coefficient, Positive, cache_if_frozen
from .csf import compute_contrast_sensitivity

DC_WEIGHT = 0.3
# The sensitivity to the finest diagonals is about 1e-5, which float32 could not invert.
MIN_WEIGHT = 1e-3
# Up to this block size, one pass over memory is faster than the separable form's fewer products.
MAX_DENSE_BLOCK = 8


def build_dct_matrix(size: int) -> Tensor:
    """Returns the orthonormal DCT-II, ``(size, size)``, with one basis function per row."""
    n = torch.arange(size, dtype=torch.float64)
    basis = torch.cos(math.pi * n[:, None] * (n + 0.5) / size)
    return basis / basis.norm(dim=1, keepdim=True)


def compute_dct_frequencies(block: int, pixels_per_degree: float) -> Tensor:
    """Returns each coefficient's vertical and horizontal cycles per degree, ``(block**2, 2)``."""
    steps = torch.arange(block, dtype=torch.float64) * pixels_per_degree / (2 * block)
    return torch.cartesian_prod(steps, steps)


def pad_to_blocks(x: Tensor, block: int) -> Tensor:
    """Repeats the last row and column of ``(B, C, H, W)`` up to a multiple of ``block``."""
    height, width = x.shape[2:]
    if is_eager() and not (height % block or width % block):
        return x
    bottom, right = ((length + block - 1) // block * block - length for length in (height, width))
    return F.pad(x, (0, right, 0, bottom), mode="replicate")


class DCTCSF(Layer):
    r"""The DCT of each block of A, T and D, weighted by that channel's CSF (Malo 2020, 2.1).

    The weight of a coefficient is the sensitivity at its frequency, which replaces the paper's
    transfer from the Fourier domain. The DC weight is 0.3, and none is below 0.001.

    Shape: ``(B, 3, H, W)`` in, ``(B, 3 * block**2, H / block, W / block)`` out, ordered by
    channel, then vertical, then horizontal frequency. Other sizes are padded by repeating the
    last row and column: ``inverse`` returns the padded image and ``log_det`` raises an error.

    Arguments:
        block: The side length of a block, in pixels.
        pixels_per_degree: The sampling rate, per degree of visual angle.
        learnable: Whether the weights are trained.

    >>> DCTCSF(block=2)(torch.ones(1, 3, 2, 2))[0, :4, 0, 0].abs().round(decimals=4)
    tensor([0.6000, 0.0000, 0.0000, 0.0000])
    """

    def __init__(
        self, block: int = 8, pixels_per_degree: float = 60.0, learnable: bool = False
    ) -> None:
        super().__init__()
        if block < 1 or not 0 < pixels_per_degree < math.inf:
            raise ValueError(
                f"got block {block} at {pixels_per_degree} pixels per degree, expected both above 0"
            )
        self.block = block
        weights = compute_contrast_sensitivity(*compute_dct_frequencies(block, pixels_per_degree).T)
        weights[:, 0] = DC_WEIGHT
        self.weights = Positive("weights", weights.clamp(min=MIN_WEIGHT).flatten(), learnable)
        self.basis = Coefficient(build_dct_matrix(block))

    def _lacks_batch(self, x: Tensor, backwards: bool) -> bool:
        return x.ndim == 3

    def _validate_input(self, x: Tensor, backwards: bool) -> Tensor:
        channels = 3 * self.block**2 if backwards else 3
        if x.ndim != 4 or (backwards and x.shape[1] != channels):
            hint = "; pass video as frames, with .flatten(0, 1)" if x.ndim == 5 else ""
            raise ValueError(f"got shape {tuple(x.shape)}, expected (B, {channels}, H, W){hint}")
        return x if backwards else as_colours(x)

    def _check_whole_blocks(self, x: Tensor) -> None:
        if x.shape[2] % self.block or x.shape[3] % self.block:
            raise ValueError(
                f"got a size of {x.shape[2]} x {x.shape[3]}, but a log-determinant needs "
                f"multiples of the block, {self.block}; crop the image"
            )

    @cache_if_frozen
    def _get_dense_basis(self, like: Tensor) -> Tensor:
        return torch.kron(self.basis(like), self.basis(like))

    def _transform_blocks(self, x: Tensor, backwards: bool = False) -> Tensor:
        """Applies the DCT or its transpose to the blocks, which lie along the channels."""
        n = self.block
        basis = self._get_dense_basis(x) if n <= MAX_DENSE_BLOCK else self.basis(x)
        basis = basis.T if backwards else basis
        if n <= MAX_DENSE_BLOCK:
            return apply_channel_matrix(basis, x)
        horizontal = apply_channel_matrix(basis, x)
        if is_channels_last(x):
            rows = horizontal.movedim(1, -1)
            product = multiply_matrices(basis, rows.unflatten(-1, (3, n, n)))
            return product.flatten(-3).movedim(-1, 1)
        return apply_channel_matrix(basis, horizontal.unflatten(1, (3 * n, n))).flatten(1, 2)

    def _forward(self, x: Tensor) -> Tensor:
        y = self._transform_blocks(_gather_blocks(x, self.block))
        return y * broadcast_channels(self.weights(y), y)

    def _inverse(self, y: Tensor) -> Tensor:
        blocks = self._transform_blocks(y / broadcast_channels(self.weights(y), y), backwards=True)
        return F.pixel_shuffle(blocks, self.block)

    def _log_det(self, x: Tensor) -> Tensor:
        self._check_whole_blocks(x)
        block_count = x.shape[2] * x.shape[3] // self.block**2
        return self.weights(x).log().sum().expand(x.shape[0]) * block_count


def _gather_blocks(x: Tensor, block: int) -> Tensor:
    """Returns ``F.pixel_unshuffle`` of the padded image. This form is faster, and exports."""
    rows, columns = ((length + block - 1) // block for length in x.shape[2:])
    blocks = pad_to_blocks(x, block).unflatten(3, (columns, block)).unflatten(2, (rows, block))
    if is_channels_last(x):
        return blocks.permute(0, 2, 4, 1, 3, 5).flatten(3).movedim(3, 1)
    return blocks.permute(0, 1, 3, 5, 2, 4).flatten(1, 3)
