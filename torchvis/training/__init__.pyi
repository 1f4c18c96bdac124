from .bottleneck import InformationBottleneck
from .bottleneck_data import LabelledImages
from .cli import run
from .codec import CodecTraining
from .front_end import FrontEndFit
from .masking import PathwayInformation, PathwayScores
from .monitor import InformationMonitor
from .normalization import NormalizationLikelihood
from .photos import PhotoCrops
from .quality import CorrelationCheck, ScoreFit
from .scores import ScoredPairs
from .studies import Studies
from .study_fit import StudyFit

__all__ = [
    "CodecTraining",
    "CorrelationCheck",
    "FrontEndFit",
    "InformationBottleneck",
    "InformationMonitor",
    "LabelledImages",
    "NormalizationLikelihood",
    "PathwayInformation",
    "PathwayScores",
    "PhotoCrops",
    "ScoreFit",
    "ScoredPairs",
    "Studies",
    "StudyFit",
    "run",
]
