from .filters.gammatone import Gammatone
from .filters.pyramid import SteerablePyramid, Subbands
from .models.normalization import NeighbourNormalization
from .models.sensory import CochlearModel, CorticalModel, SensoryModel
from .physiology.hearing import AuditoryFibre
from .physiology.probes import Curves
from .physiology.vision import VisualNeuron
from .statistics.components import (
    Components,
    independent_components,
    principal_components,
    whitening_components,
)
from .statistics.dependence import (
    BowTie,
    conditional_histogram,
    neighbour_information,
    neighbour_pairs,
)
from .statistics.descriptive import (
    GeneralizedGaussian,
    Spectrum,
    fit_generalized_gaussian,
    kurtosis,
    kurtosis_by_bandwidth,
    power_spectrum,
)
from .statistics.entropy import MaximumEntropy, entropy_shortfall, maximum_entropy

__all__ = [
    "AuditoryFibre",
    "BowTie",
    "CochlearModel",
    "Components",
    "CorticalModel",
    "Curves",
    "Gammatone",
    "GeneralizedGaussian",
    "MaximumEntropy",
    "NeighbourNormalization",
    "SensoryModel",
    "Spectrum",
    "SteerablePyramid",
    "Subbands",
    "VisualNeuron",
    "conditional_histogram",
    "entropy_shortfall",
    "fit_generalized_gaussian",
    "independent_components",
    "kurtosis",
    "kurtosis_by_bandwidth",
    "maximum_entropy",
    "neighbour_information",
    "neighbour_pairs",
    "power_spectrum",
    "principal_components",
    "whitening_components",
]
