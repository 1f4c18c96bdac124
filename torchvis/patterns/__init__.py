"""The pattern filter of Del Viva, Punzi and Benedetti (2013)."""

from .counting import PatternCounts, binarise, count_patterns, decode_patterns
from .filter import PatternFilter
from .selection import Selection, entropy_yield, select_patterns, select_rarest
from .shapes import classify_patterns
from .tracker import Tracker

__all__ = [
    "PatternCounts",
    "PatternFilter",
    "Selection",
    "Tracker",
    "binarise",
    "classify_patterns",
    "count_patterns",
    "decode_patterns",
    "entropy_yield",
    "select_patterns",
    "select_rarest",
]
