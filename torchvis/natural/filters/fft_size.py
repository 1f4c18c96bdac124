"""The choice of a fast FFT length."""

from itertools import product

# The products of 2, 3 and 5 up to 2**32. torch.compile cannot trace SciPy's next_fast_len.
FAST_SIZES = sorted(
    size
    for twos, threes, fives in product(range(33), range(21), range(14))
    if (size := 2**twos * 3**threes * 5**fives) <= 2**32
)


def find_fft_size(length: int) -> int:
    """Returns the smallest size of at least ``length`` for which a real FFT is fast.

    >>> find_fft_size(97)
    100
    """
    for size in FAST_SIZES:
        if size >= length:
            return size
    return length
