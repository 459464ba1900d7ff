"""The flat public namespace."""

from driftwell.core import metrics
from driftwell.core.distributions import Gaussian, GaussianMixture
from driftwell.core.domains import Box, Periodic
from driftwell.core.errors import AccuracyWarning, SolveError
from driftwell.core.rough_laws import Barenblatt, Empirical, PointMass, Uniform
from driftwell.equations.continuity import Continuity
from driftwell.equations.fokker_planck import FokkerPlanck
from driftwell.equations.gradient_flow import (
    Entropy,
    GradientFlow,
    Interaction,
    InternalEnergy,
    Potential,
)
from driftwell.equations.porous_medium import PorousMedium
from driftwell.matching.coupling_flow import CouplingFlow
from driftwell.matching.neural_ode import NeuralODE
from driftwell.matching.solution import Solution, load
from driftwell.matching.solve import solve

__all__ = [
    "AccuracyWarning",
    "Barenblatt",
    "Box",
    "Continuity",
    "CouplingFlow",
    "Empirical",
    "Entropy",
    "FokkerPlanck",
    "Gaussian",
    "GaussianMixture",
    "GradientFlow",
    "Interaction",
    "InternalEnergy",
    "NeuralODE",
    "Periodic",
    "PointMass",
    "PorousMedium",
    "Potential",
    "Solution",
    "SolveError",
    "Uniform",
    "load",
    "metrics",
    "solve",
]
