"""The experiments of the source papers, and the runner that computes and caches them."""

from ..reporting.report import Report
from .runner import Experiment, load, run

__all__ = ["Experiment", "Report", "load", "run"]
