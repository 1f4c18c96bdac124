"""Sequential Principal Curves Analysis."""

from typing import Self, override

import torch
from torch import Tensor, nn

from ..._utils.devices import multiply_matrices
from ..._utils.tensors import map_chunks
from ..base import ColourLayer, sum_per_sample
from ..state import Fitted, Positive, cache_if_frozen
from .curves import fit_curve, invert_projection, project_onto_curve
from .equalisation import (
    Metric,
    compute_knot_ranks,
    compute_knots,
    integrate_density,
    interpolate_tables,
    separate_ties,
    validate_metric,
)
from .fitting import compute_principal_axes, prepare_colours

# Each colour has its own curve and table, so a few thousand fill the CPU's cache.
CHUNK_SIZE = 4096
# An accelerator needs larger chunks to amortise its kernel launches.
ACCELERATOR_CHUNK_SIZE = 2**17
MIN_COLOUR_COUNT = 64
MAX_CELL_COUNT = 32
# Sample sizes that determine a shape, however many colours the tables are fitted to.
COLOURS_PER_CURVE, COLOURS_PER_FIRST_CURVE, COLOURS_PER_PCA = 3000, 15_000, 30_000
# The width of the noise that separates ties, as a fraction of the least standard deviation.
JITTER = 0.01
# More distant colours would bend a curve towards themselves.
INLIER_QUANTILE = 0.999
# A response is reachable if a round trip reproduces it within this tolerance.
ROUND_TRIP_TOLERANCE = 1e-3


def interpolate_cells(table: Tensor, ranks: list[Tensor]) -> Tensor:
    """Interpolates a grid of cells at each colour's ranks along the preceding curves."""
    if not ranks:
        return table[None]
    cell_count, entries = len(table), table.flatten(0, len(ranks) - 1).flatten(1)

    def interpolate_axis(index: Tensor | int, ranks: list[Tensor]) -> Tensor:
        if not ranks:
            return entries.index_select(0, torch.as_tensor(index))
        position = (ranks[0] * cell_count - 0.5).clamp(0, cell_count - 1)
        low = position.detach().nan_to_num().clamp(max=cell_count - 2).long()
        start, end = (interpolate_axis(index * cell_count + low + i, ranks[1:]) for i in (0, 1))
        return torch.lerp(start, end, (position - low)[:, None])

    return interpolate_axis(0, ranks).unflatten(1, table.shape[len(ranks) :])


class CurveStage(Fitted):
    """One response: a curve and its equalisation, for each cell of the preceding stages.

    The last stage has one dimension left, where the only curve is the axis.
    """

    axes: Tensor
    vertices: Tensor
    knots: Tensor
    levels: Tensor

    def __init__(self) -> None:
        super().__init__("axes", "vertices", "knots", "levels")

    def fit_curves(self, x: Tensor, cells: Tensor, stiffness: float) -> None:
        """Fits a curve to the colours of each cell, which ``cells`` lists in its last dimension."""
        self.axes = _estimate_principal_axes(x)[1]
        if x.shape[1] > 1:
            count = COLOURS_PER_FIRST_CURVE if cells.ndim == 1 else COLOURS_PER_CURVE
            # The colours are shuffled, so the lowest indices of a cell are a random sample.
            samples = cells.reshape(-1, cells.shape[-1]).sort().values[:, :count]
            curves = [fit_curve(_select_inliers(x[i]) @ self.axes.T, stiffness) for i in samples]
            self.vertices = torch.stack(curves).reshape(*cells.shape[:-1], *curves[0].shape)

    def fit_tables(self, position: Tensor, cells: Tensor, metric: Metric) -> None:
        """Fits each cell's equalisation to its colours' positions along the curve."""
        knots = compute_knots(position[cells].reshape(-1, cells.shape[-1]))
        lengths = knots
        if self.vertices.numel():
            lengths = knots * self.vertices.diff(dim=-2).norm(dim=-1).mean(-1).reshape(-1, 1)
        self.knots = knots.reshape(*cells.shape[:-1], -1)
        self.levels = integrate_density(lengths, metric).reshape_as(self.knots)

    @cache_if_frozen
    def _get_axes(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the axes, their inverse and their log-determinant."""
        axes = self.axes.to(like)
        return axes, torch.linalg.inv_ex(axes).inverse, axes.slogdet().logabsdet

    def project_colours(self, x: Tensor, *ranks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the position along the curve, the normal coordinates and the log-determinant."""
        axes, _, log_det = self._get_axes(x)
        x = multiply_matrices(x, axes.T)
        if not self.vertices.numel():
            return x[:, 0], x[:, 1:], log_det.expand(x.shape[0])
        vertices = interpolate_cells(self.vertices.to(x), list(ranks))
        position, normal, curve_log_det = project_onto_curve(x, vertices)
        return position, normal, log_det + curve_log_det

    def reconstruct_colours(self, position: Tensor, normal: Tensor, *ranks: Tensor) -> Tensor:
        """Inverts :meth:`project_colours`."""
        x = position[:, None]
        if self.vertices.numel():
            vertices = interpolate_cells(self.vertices.to(x), list(ranks))
            x = invert_projection(position, normal, vertices)
        return multiply_matrices(x, self._get_axes(x)[1].T)

    def apply_tables(self, x: Tensor, *ranks: Tensor, backwards: bool = False) -> list[Tensor]:
        """Maps positions to responses, or back. Also returns their ranks and the slopes."""
        tables = [interpolate_cells(t.to(x), list(ranks)) for t in (self.knots, self.levels)]
        source, target = tables[::-1] if backwards else tables
        knot_ranks = compute_knot_ranks(source.shape[1], x.device).to(x).expand_as(source)
        rows = x[:, None] if ranks else x[None]
        return [result.flatten() for result in interpolate_tables(rows, source, target, knot_ranks)]


class SPCA(ColourLayer):
    r"""Sequential Principal Curves Analysis (Laparra et al. 2012; Malo 2022, section 2).

    The path to a colour follows the first principal curve of the data, then the principal curve
    of the colours in that normal plane, and then the normal to both. Response :math:`i` is the
    length of part :math:`i` of the path under the metric of the local density,

    .. math:: y_i = C \int p(u_i \mid u_1 \dots u_{i-1})^\gamma \, du_i .

    Curves and densities are fitted on a grid of cells and interpolated between them, so the
    inverse and the log-determinant are exact. The first response spans [0, 1] over the fitted
    colours, and the others have their median at 0.5. A colour as far from a curve as its centre
    of curvature has two nearest points on it; the map is discontinuous there, and still inverts.

    Shape: ``(B, 3, ...)`` in and out.

    Arguments:
        metric: ``"infomax"`` fills the unit cube evenly (:math:`\gamma = 1`). ``"error"`` is for
            the least error (1/3). ``"length"`` unfolds the curves and does not equalise (0).
        stiffness: Curves ignore bends shorter than this many times the thickness of the data.
        seed: Selects the colours to which the curves are fitted.

    >>> colours = torch.randn(20_000, 3) @ torch.rand(3, 3)
    >>> (12 * SPCA().fit(colours)(colours).T.cov()).round(decimals=1).abs()
    tensor([[1., 0., 0.],
            [0., 1., 0.],
            [0., 0., 1.]])
    """

    def __init__(self, metric: Metric = "infomax", stiffness: float = 2.0, seed: int = 0) -> None:
        super().__init__()
        self.metric, self.seed = validate_metric(metric), seed
        self.stiffness = float(Positive("stiffness", stiffness).start)
        # The attribute's name is part of the keys of stored states.
        self._legs = nn.ModuleList(CurveStage() for _ in range(3))

    def fit(self, colours: Tensor) -> Self:
        """Fits the curves and densities to at least 64 ``colours``, ``(B, 3, ...)``."""
        x = prepare_colours(self, colours, MIN_COLOUR_COUNT)
        cell_count = min(max(round(len(x) ** (1 / 3) / 3), 2), MAX_CELL_COUNT)
        generator = torch.Generator().manual_seed(self.seed)
        x = x[torch.randperm(len(x), generator=generator)[: len(x) - len(x) % cell_count**2]]
        # A clipped white can fill a whole cell, and one point has no curve.
        jitter_width = JITTER * _estimate_principal_axes(x)[0][-1]
        x += jitter_width * (torch.rand(x.shape, generator=generator) - 0.5)
        stages, cells = [CurveStage() for _ in range(3)], torch.arange(len(x))
        ranks: list[Tensor] = []
        for stage in stages:
            stage.fit_curves(x, cells, self.stiffness)
            position, x, _ = map_chunks(stage.project_colours, x, *ranks, size=CHUNK_SIZE)
            stage.fit_tables(position, cells, self.metric)
            if stage is not stages[-1]:
                ranks.append(map_chunks(stage.apply_tables, position, *ranks, size=CHUNK_SIZE)[1])
                cells = cells.gather(-1, ranks[-1][cells].argsort()).unflatten(-1, (cell_count, -1))
        unit = stages[0].levels[-1]
        for stage in stages:
            levels = stage.levels.reshape(-1, stage.levels.shape[-1]) / unit
            if stage is not stages[0]:
                levels = levels - levels[:, levels.shape[1] // 2, None] + 0.5
            stage.levels = separate_ties(levels).reshape_as(stage.knots)
        self._legs = nn.ModuleList(stages).to(colours.device)
        return self

    def first_curve(self) -> Tensor:
        """Returns the vertices of the first principal curve, ``(K, 3)``."""
        stage = self._get_stages()[0]
        return multiply_matrices(stage.vertices, stage.axes)

    @override
    def in_range(self, y: Tensor) -> Tensor:
        return sum_per_sample((self(self.inverse(y)) - y).abs() > ROUND_TRIP_TOLERANCE) == 0

    def _get_stages(self) -> list[CurveStage]:
        stages = [stage for stage in self._legs if isinstance(stage, CurveStage)]
        if not stages[-1].knots.numel():
            raise ValueError("SPCA is not fitted; call fit, or load a state")
        return stages

    def _encode_rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        responses, log_det = [], x.new_zeros(len(x))
        ranks: list[Tensor] = []
        for stage in self._get_stages():
            position, x, projection_log_det = stage.project_colours(x, *ranks)
            response, rank, slope = stage.apply_tables(position, *ranks)
            responses.append(response)
            ranks.append(rank)
            log_det = log_det + projection_log_det + slope.log()
        return torch.stack(responses, 1), log_det

    def _decode_rows(self, y: Tensor) -> Tensor:
        stages, positions, x = self._get_stages(), [], y[:, :0]
        ranks: list[Tensor] = []
        for stage, response in zip(stages, y.unbind(1)):
            position, rank, _ = stage.apply_tables(response, *ranks, backwards=True)
            positions.append(position)
            ranks.append(rank)
        for index in (2, 1, 0):
            x = stages[index].reconstruct_colours(positions[index], x, *ranks[:index])
        return x

    def _forward(self, x: Tensor) -> Tensor:
        return self._forward_and_log_det(x)[0]

    def _log_det(self, x: Tensor) -> Tensor:
        return self._forward_and_log_det(x)[1]

    def _forward_and_log_det(self, x: Tensor) -> tuple[Tensor, Tensor]:
        colours = x.movedim(1, -1)
        y, log_det = map_chunks(self._encode_rows, colours.reshape(-1, 3), size=_get_chunk_size(x))
        log_det = sum_per_sample(log_det.reshape(colours.shape[:-1]))
        return y.reshape_as(colours).movedim(-1, 1), log_det

    def _inverse(self, y: Tensor) -> Tensor:
        colours = y.movedim(1, -1)
        x = map_chunks(self._decode_rows, colours.reshape(-1, 3), size=_get_chunk_size(y))
        return x.reshape_as(colours).movedim(-1, 1)


def _get_chunk_size(x: Tensor) -> int:
    return CHUNK_SIZE if x.is_cpu else ACCELERATOR_CHUNK_SIZE


def _estimate_principal_axes(shuffled: Tensor) -> tuple[Tensor, Tensor]:
    return compute_principal_axes(_select_inliers(shuffled[:COLOURS_PER_PCA]))


def _select_inliers(x: Tensor) -> Tensor:
    distances = (x - x.median(0).values).norm(dim=1)
    return x[distances <= distances.quantile(INLIER_QUANTILE)]
