"""The search for the quality that meets a limit on the rate or on the distance."""

import math
from collections.abc import Callable

from .model import MAX_QUALITY, MIN_QUALITY

# A search ends once its value is within this fraction below the limit.
BPP_TOLERANCE, DISTANCE_TOLERANCE = 0.005, 0.01

_INITIAL_HUNDREDTHS = 4000
_INITIAL_SLOPE = 4e-4  # Of the value's logarithm per hundredth of quality; the step size's.
_MIN_RATIO = 1e-6  # A flat image can be reconstructed at a distance of 0.


def search_quality(
    evaluate_quality: Callable[[int], tuple[bytes, float]],
    limit: float,
    tolerance: float,
    direction: int,
) -> tuple[bytes | None, float]:
    """Finds a file whose value is just below a limit, by secants on the value's logarithm.

    Arguments:
        evaluate_quality: Maps the quality, in hundredths, to a file and its value.
        limit: The largest allowed value.
        tolerance: The relative distance below ``limit`` at which the search ends.
        direction: 1 if the value rises with the quality, and -1 if it falls.

    Returns:
        The file and its value; or ``None`` and the least possible value, if that exceeds ``limit``.

    >>> search_quality(lambda hundredths: (b"file", hundredths / 1000), 20, 0.01, direction=1)
    (b'file', 10.0)
    """
    # The search runs on direction * hundredths, in which the value always rises.
    low, high = sorted(direction * 100 * quality for quality in (MIN_QUALITY, MAX_QUALITY))
    position, slope = direction * _INITIAL_HUNDREDTHS, _INITIAL_SLOPE
    best, previous = None, None
    while low <= high:
        data, value = evaluate_quality(direction * position)
        if value > limit:
            high = position - 1
        elif value >= (1 - tolerance) * limit:
            return data, value
        else:
            low, best = position + 1, (data, value)
        residual = math.log(max(value / ((1 - tolerance / 2) * limit), _MIN_RATIO))
        if previous:
            slope = (residual - previous[1]) / (position - previous[0])
        previous = position, residual
        estimate = position - residual / slope if slope > 0 else (low + high) / 2
        position = min(max(round(estimate), low), high)
    return best or (None, value)
