from .choices import ChoiceAgreement, score_2afc, score_2afc_all
from .comparison import compare_directories, compare_methods
from .correlation import Correlation
from .distance import PerceptualDistance
from .fidelity import InformationFidelity, estimate_fidelity
from .metric import PerceptualDistanceMetric
from .registration import Warp, estimate_warp, undo_warp
from .response import ResponseDistance
from .scoring import correlate, correlate_all

__all__ = [
    "ChoiceAgreement",
    "Correlation",
    "InformationFidelity",
    "PerceptualDistance",
    "PerceptualDistanceMetric",
    "ResponseDistance",
    "Warp",
    "compare_directories",
    "compare_methods",
    "correlate",
    "correlate_all",
    "estimate_fidelity",
    "estimate_warp",
    "score_2afc",
    "score_2afc_all",
    "undo_warp",
]
