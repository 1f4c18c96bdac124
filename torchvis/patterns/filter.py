"""The pattern filter as a module."""

from typing import Any, Self

import torch
from torch import Tensor

from .._utils.checks import ImageRange, ValueRange
from ..layers.state import Fitted
from .counting import (
    Images,
    PatternCounts,
    check_size,
    count_patterns,
    decode_patterns,
    encode_patches,
    split_batch,
    threshold_at_median,
)
from .selection import check_limits, select_patterns, summarise_selection


class PatternFilter(Fitted):
    r"""Keeps the patches of a binarised image that match selected patterns (Del Viva et al. 2013).

    :meth:`fit` counts patterns and selects them with :func:`select_patterns`. A sketch shows
    every matching patch in black and white on mid-grey. It has no gradient.

    Shape: sRGB ``(B, 3, H, W)`` in, ``(B, 1, H, W)`` out; a list of images gives a list.

    Arguments:
        capacity: :math:`N`, the maximum number of selected patterns.
        bandwidth: :math:`W`, the upper bound on the fraction of patches that match.
        size: The side length of a pattern, from 1 to 5 pixels.
        value_range: The input's values of black and white, or ``"imagenet"``; by default [0, 1].
            Sketches are always in [0, 1].

    Attributes:
        patterns: The selected patterns, by descending yield: ``(n, size, size)``, boolean.
        codes: The codes of all patterns in the fitted images.
        counts: The number of patches with each code.
        selected: The indices of the selected patterns in ``codes`` and ``counts``.

    >>> from torchvis.data import photographs
    >>> images = list(photographs().values())
    >>> patterns = PatternFilter(capacity=50, bandwidth=0.05).fit(images)
    >>> patterns.compression > 20, patterns(images[0]).unique()
    (True, tensor([0.0000, 0.5000, 1.0000]))
    """

    patterns: Tensor
    codes: Tensor
    counts: Tensor
    selected: Tensor

    def __init__(
        self,
        capacity: float = 50,
        bandwidth: float = 0.05,
        size: int = 3,
        value_range: ValueRange = None,
    ) -> None:
        super().__init__("patterns", "codes", "counts", "selected")
        check_limits(capacity, bandwidth)
        check_size(size)
        self.capacity, self.bandwidth, self.size = capacity, bandwidth, size
        self.image_range = ImageRange(value_range)
        self._lookup_table: Tensor | None = None

    def fit(self, images: Images | PatternCounts, selected: Tensor | None = None) -> Self:
        """Counts patterns and selects those of the highest entropy yield.

        Arguments:
            images: A batch, any iterable of images, or the result of :func:`count_patterns`.
            selected: Indices into the counts that replace the selection, such as those of
                :func:`select_rarest`.
        """
        if isinstance(images, PatternCounts):
            table = images
        else:
            table = count_patterns(images, self.size, self.image_range.value_range)
        if selected is None:
            selected = select_patterns(table.counts, self.capacity, self.bandwidth).indices
        # torch.save writes the whole storage of a view, which may hold the caller's other data.
        self.codes, self.counts, self.selected = (x.clone() for x in (*table[:2], selected))
        self.size, self._lookup_table = table.size, None
        self.patterns = decode_patterns(self.codes[selected], self.size)
        return self

    @property
    def compression(self) -> float:
        """The number of patches in the fitted images divided by the number that match."""
        self.check_fitted()
        return summarise_selection(self.counts, self.selected).compression

    @property
    def information(self) -> float:
        """The fraction of the entropy of all patterns that the selected ones contribute."""
        self.check_fitted()
        return summarise_selection(self.counts, self.selected).information

    def forward(self, images: Images) -> Any:
        """Returns the sketches of ``images``: a tensor for a tensor, and otherwise a list."""
        self.check_fitted()
        if not isinstance(images, Tensor):
            return [self._sketch_batch(image) for image in images]
        return self._sketch_batch(images)

    def _sketch_batch(self, images: Tensor) -> Tensor:
        outputs = [self._sketch_chunk(chunk) for chunk in split_batch(images)]
        levels, luma_range = map(torch.cat, zip(*outputs, strict=True))
        sketches = levels.to(images.dtype if images.is_floating_point() else torch.float32)
        # Multiplying by 0 propagates NaN and inf to that image's sketch without a branch.
        sketches *= (luma_range * 0 + 0.5)[:, None, None]
        return sketches[:, None] if images.ndim == 4 else sketches

    def _sketch_chunk(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns 0 for black, 1 for grey and 2 for white, and each image's range of luma."""
        bits, luma_range = threshold_at_median(images, self.image_range)
        codes = encode_patches(bits, self.size)
        lookup_table = self._get_lookup_table(bits.device)
        matches = lookup_table.index_select(0, codes.flatten().int()).view_as(codes)
        matches *= (luma_range > 0).to(matches)[:, None, None]
        height, width = matches.shape[1:]
        # A separable dilation marks every pixel of a matching patch.
        covered_rows = bits.new_zeros(len(bits), height, bits.shape[2])
        covered = torch.zeros_like(bits)
        for j in range(self.size):
            covered_rows[..., j : j + width].bitwise_or_(matches)
        for i in range(self.size):
            covered[:, i : i + height].bitwise_or_(covered_rows)
        return (covered ^ 1).add_(bits & covered, alpha=2), luma_range

    def _get_lookup_table(self, device: torch.device) -> Tensor:
        """Returns a table with 1 at each selected code. It is cached: 32 MB at size 5."""
        if self._lookup_table is None or self._lookup_table.device != device:
            table = torch.zeros(2**self.size**2, dtype=torch.uint8, device=device)
            self._lookup_table = table.index_fill_(0, self.codes[self.selected].to(device), 1)
        return self._lookup_table

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._lookup_table = None
        if self.patterns.ndim == 3:
            self.size = self.patterns.shape[-1]
            check_size(self.size)
