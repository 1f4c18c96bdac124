"""A plain ``unfold`` implementation of the pattern filter: the reference for tests and timings."""

import torch
import torch.nn.functional as F


def encode_patches(images, size):
    red, green, blue = images.expand(-1, 3, -1, -1).split(1, 1)
    grey = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    bits = (grey > grey.flatten(1).median(1).values[:, None, None, None]).float()
    columns = F.unfold(bits, size)
    # float32 is faster, but represents only 24 bits exactly.
    powers = 2 ** torch.arange(size * size, dtype=torch.float32 if size < 5 else torch.float64)
    return bits, (powers @ columns.to(powers)).long()


def count_patterns(images, size=3):
    codes = encode_patches(images, size)[1].flatten()
    if size == 5:
        return codes.unique(return_counts=True)
    counts = codes.bincount()
    return counts.nonzero()[:, 0], counts[counts > 0]


def draw_sketch(images, selected, size=3):
    bits, codes = encode_patches(images, size)
    if size == 5:
        matches = torch.isin(codes, selected).float()
    else:
        matches = torch.zeros(2 ** (size * size)).index_fill(0, selected, 1)[codes]
    covered = F.fold(matches[:, None].expand(-1, size * size, -1), images.shape[2:], size)
    return torch.where(covered > 0, bits, 0.5)
