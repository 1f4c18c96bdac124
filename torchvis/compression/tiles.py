"""Splitting images into blocks, and into the tiles that bound the codec's memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

from torch import Tensor

Window = tuple[slice, ...]


# pixel_unshuffle and pixel_shuffle need a second copy to put the channels last.
def to_blocks(images: Tensor, size: int) -> Tensor:
    """Rearranges ``(B, 3, size * h, size * w)`` to ``(B, h, w, 3, size**2)``."""
    blocks = images.unflatten(3, (-1, size)).unflatten(2, (-1, size))
    return blocks.permute(0, 2, 4, 1, 3, 5).flatten(4)


def from_blocks(blocks: Tensor, size: int) -> Tensor:
    """Rearranges ``(B, h, w, 3 * size**2)`` to ``(B, 3, size * h, size * w)``."""
    images = blocks.unflatten(3, (3, size, size)).permute(0, 3, 1, 4, 2, 5)
    return images.reshape(len(blocks), 3, size * blocks.shape[1], size * blocks.shape[2])


def generate_windows(grid: Sequence[int], size: int) -> Iterator[Window]:
    """Yields the row and column slices of a grid's tiles, row by row."""
    return product(*([slice(i, min(i + size, n)) for i in range(0, n, size)] for n in grid))


def map_tiles(
    function: Callable[..., Tensor],
    maps: list[Tensor],
    grid: Sequence[int],
    tile_size: int,
    halo_size: int,
) -> Tensor:
    """Returns ``function(*maps)``, evaluated one tile at a time.

    Arguments:
        function: Has a receptive radius of at most ``halo_size``.
        maps: Each has, like the result, a whole number of entries for each cell of the grid.
        grid: The numbers of rows and columns of cells.
        tile_size: The side length of a tile, in cells.
        halo_size: The margin around each tile, in cells.
    """

    def crop_window(tensor: Tensor, window: Window, column_count: int) -> Tensor:
        scale = tensor.shape[-1] // column_count
        rows, columns = (slice(s.start * scale, s.stop * scale) for s in window)
        return tensor[..., rows, columns]

    if max(grid) <= tile_size:
        return function(*maps)
    for index, core in enumerate(generate_windows(grid, tile_size)):
        outer = tuple(
            slice(max(s.start - halo_size, 0), min(s.stop + halo_size, n))
            for s, n in zip(core, grid)
        )
        inner = tuple(slice(s.start - o.start, s.stop - o.start) for s, o in zip(core, outer))
        tile = function(*(crop_window(tensor, outer, grid[1]) for tensor in maps))
        column_count = outer[1].stop - outer[1].start
        if index == 0:
            scale = tile.shape[-1] // column_count
            result = tile.new_empty(*tile.shape[:2], *(n * scale for n in grid))
        crop_window(result, core, grid[1]).copy_(crop_window(tile, inner, column_count))
    return result
