"""Determinants and solutions of many systems ``I - H diag(u)`` that share the matrix ``H``.

Divisive normalization has one such system per position. Every function takes ``H`` as ``kernel``,
``(n, n)``, and the vectors ``u`` as the columns of ``gains``, ``(n, N)``; both are non-negative.

LAPACK factorises one system at a time, and is slow on small ones. Where a response has an input,
its system is an M-matrix and needs no pivoting, so Gaussian elimination can instead run on all
systems at once, with the system index as the vectorised dimension. Most large systems are
solved faster still by fixed-point iteration, whose step is one matrix product for all of them.
"""

import functools

import torch
from torch import Tensor

from ..._utils.devices import is_eager, multiply_matrices, needs_derivative
from ..._utils.tensors import map_chunks
from ..channels import apply_channel_matrix
from ..fused import can_fuse

# Matrix entries that are held at once: a part of the L3 cache, or enough to occupy a GPU.
CPU_CHUNK_SIZE, ACCELERATOR_CHUNK_SIZE = 3_500_000, 2**28
# With fewer or larger systems, LAPACK's blocked factorisation is faster.
MIN_SYSTEM_COUNT, MAX_SYSTEM_SIZE = 128, 96
# The fraction of the unknowns in the first block. It minimises the elementwise work.
HEAD_FRACTION = 0.44
# From this size on, a hundred fixed-point steps cost less than a direct solution.
MIN_ITERATED_SIZE = 48
ITERATION_CHUNK_SIZE = 2**19
# A system is solved directly unless each round shrinks its step by this factor.
STEPS_PER_ROUND, MIN_CONTRACTION = 8, 0.3
TOLERANCE_IN_EPS = 2


def compute_log_dets(kernel: Tensor, gains: Tensor) -> Tensor:
    """Returns ``ln |det(I - H diag(u))|`` for each system, with shape ``(N,)``."""

    def run_lapack(gains: Tensor) -> Tensor:
        return _build_systems(kernel, gains).slogdet().logabsdet

    def run_elimination(gains: Tensor) -> Tensor:
        return _Elimination(kernel, gains).pivots.abs_().log_().sum(0)

    function = run_elimination if _can_eliminate(kernel, gains) else run_lapack
    size = _get_chunk_size(gains)
    return map_chunks(lambda chunk: function(chunk)[None], gains, size=size, dim=1)[0]


def solve_systems(kernel: Tensor, gains: Tensor, constants: Tensor) -> Tensor:
    """Solves ``(I - H diag(u)) d = b`` for the positive columns ``b`` of ``constants``.

    Returns:
        ``(n, N)``. A system without a positive solution has an entry of 0 or less.
    """

    def run_lapack(gains: Tensor, constants: Tensor) -> Tensor:
        solution, status = torch.linalg.solve_ex(_build_systems(kernel, gains), constants.T)
        return solution.T.masked_fill(status > 0, 0)

    def run_elimination(gains: Tensor, constants: Tensor) -> Tensor:
        return _Elimination(kernel, gains).solve_columns(constants)

    def solve_directly(gains: Tensor, constants: Tensor) -> Tensor:
        function = run_elimination if _can_eliminate(kernel, gains, constants) else run_lapack
        return map_chunks(function, gains, constants, size=_get_chunk_size(gains), dim=1)

    if not _can_iterate(kernel, gains, constants):
        return solve_directly(gains, constants)
    size = ITERATION_CHUNK_SIZE // len(kernel)
    iterate = functools.partial(_iterate_fixed_point, kernel)
    solution, is_converged = map_chunks(iterate, gains, constants, size=size, dim=1)
    indices = (~is_converged[0]).nonzero()[:, 0]
    return solution.index_copy_(
        1, indices, solve_directly(gains[:, indices], constants[:, indices])
    )


def _iterate_fixed_point(kernel: Tensor, gains: Tensor, constants: Tensor) -> tuple[Tensor, Tensor]:
    """Iterates ``d = b + H (u d)``, which converges wherever a positive solution exists.

    Returns:
        The last iterates ``(n, N)``, and whether each has converged to rounding error, ``(1, N)``.
    """
    # With a system in each row, finished ones are cheap to drop.
    gains, constants = gains.T.contiguous(), constants.T.contiguous()
    solution, current = torch.empty_like(gains), constants
    indices = torch.arange(len(gains), device=gains.device)
    errors = gains.new_full((len(gains),), torch.inf)
    tolerance = TOLERANCE_IN_EPS * torch.finfo(gains.dtype).eps
    while len(indices):
        for _ in range(STEPS_PER_ROUND):
            previous = current
            current = apply_channel_matrix(kernel, gains * previous).add_(constants)
        error = (current - previous).div_(current).amax(1)
        is_active = (error > tolerance) & (error < MIN_CONTRACTION * errors[indices])
        solution.index_copy_(0, indices, current)
        errors[indices] = error
        rows = is_active.nonzero()[:, 0]
        if len(rows) < len(indices):
            state = indices, gains, constants, current
            indices, gains, constants, current = (x.index_select(0, rows) for x in state)
    return solution.T, (errors <= tolerance)[None]


def _can_iterate(kernel: Tensor, gains: Tensor, constants: Tensor) -> bool:
    """Returns whether to iterate first. It branches on values, which only a CPU does for free."""
    return (
        gains.is_cpu
        and can_fuse()
        and len(kernel) >= MIN_ITERATED_SIZE
        and gains.shape[1] >= MIN_SYSTEM_COUNT
        and not needs_derivative(kernel, gains, constants)
    )


def _can_eliminate(kernel: Tensor, gains: Tensor, *others: Tensor) -> bool:
    return (
        is_eager()
        and 1 < len(kernel) <= MAX_SYSTEM_SIZE
        and gains.shape[1] >= MIN_SYSTEM_COUNT
        and not needs_derivative(kernel, gains, *others)
    )


def _get_chunk_size(gains: Tensor) -> int:
    """Returns the number of systems per chunk, such that no chunk is much smaller than the rest."""
    limit = max((CPU_CHUNK_SIZE if gains.is_cpu else ACCELERATOR_CHUNK_SIZE) // len(gains) ** 2, 1)
    if not is_eager():
        return limit
    chunk_count = max(-(-gains.shape[1] // limit), 1)
    return -(-gains.shape[1] // chunk_count)


def _build_systems(kernel: Tensor, gains: Tensor) -> Tensor:
    eye = torch.eye(len(kernel), dtype=gains.dtype, device=gains.device)
    return torch.addcmul(eye, kernel, gains.T.contiguous()[:, None], value=-1)


class _Elimination:
    """Block elimination of ``I - G``, with ``G = H diag(u)`` split into a head and a tail.

    The head block is inverted in place. The off-diagonal blocks of ``H`` are the same in every
    system, so the tail's Schur complement takes two large matrix products, and is then factorised
    in place. This needs half the elementwise work of plain elimination.
    """

    def __init__(self, kernel: Tensor, gains: Tensor) -> None:
        size = self.head_size = round(HEAD_FRACTION * len(kernel))
        self.gains = gains = gains.contiguous()
        self.upper, self.lower = kernel[:size, size:], kernel[size:, :size].contiguous()
        self.pivots = torch.empty_like(gains)
        one = gains.new_ones(())

        # Gauss-Jordan steps turn G into (I - G)^-1 - I, and only add non-negative terms.
        # The head is stored transposed, for the first product below.
        head = kernel[:size, :size].T.contiguous()[..., None] * gains[:size, None]
        steps = zip(head.unbind(0), head[:, :, None].unbind(1), _unbind_diagonal(head), self.pivots)
        for row, column, entry, pivot in steps:
            head.addcmul_(column / torch.sub(one, entry, out=pivot), row.clone())
        head.diagonal().add_(1)
        self.head_inverse = head.transpose(0, 1)

        # The tail's G becomes (H22 + H21 diag(u1) (I - G11)^-1 H12) diag(u2).
        product = apply_channel_matrix(self.upper.T, head[None])[0].transpose(0, 1)
        product = torch.mul(product, gains[:size, None], out=product.new_empty(product.shape))
        tail = apply_channel_matrix(self.lower, product[None])[0]
        self.tail = tail.add_(kernel[size:, size:, None]).mul_(gains[size:])
        for index, (entry, pivot) in enumerate(zip(_unbind_diagonal(tail), self.pivots[size:])):
            rest = slice(index + 1, None)
            column = tail[rest, index, None].div_(torch.sub(one, entry, out=pivot))
            tail[rest, rest].addcmul_(column, tail[index, rest])

    def solve_columns(self, constants: Tensor) -> Tensor:
        """Returns the solutions ``(n, N)``, which are 0 where a pivot is not positive."""
        size, gains, tail = self.head_size, self.gains, self.tail
        head_part = gains[:size] * self._apply_head_inverse(constants[:size])
        unknowns = multiply_matrices(self.lower, head_part).add_(constants[size:])
        rows = list(enumerate(zip(unknowns, tail.unbind(1), self.pivots[size:])))
        for index, (row, column, _) in rows:
            unknowns[index + 1 :].addcmul_(column[index + 1 :], row)
        for index, (row, column, pivot) in reversed(rows):
            unknowns[:index].addcmul_(column[:index], row.div_(pivot))
        coupled = multiply_matrices(self.upper, gains[size:] * unknowns).add_(constants[:size])
        solution = torch.cat([self._apply_head_inverse(coupled), unknowns])
        return solution.masked_fill_((self.pivots <= 0).any(0), 0)

    def _apply_head_inverse(self, vectors: Tensor) -> Tensor:
        result = torch.zeros_like(self.pivots[: self.head_size])
        for column, entry in zip(self.head_inverse.unbind(1), vectors):
            result.addcmul_(column, entry)
        return result


def _unbind_diagonal(matrices: Tensor) -> tuple[Tensor, ...]:
    return matrices.diagonal().unbind(1)
