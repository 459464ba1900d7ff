"""The flat public namespace."""

from driftwell.core.distributions import Gaussian
from driftwell.core.errors import AccuracyWarning, SolveError
from driftwell.equations.fokker_planck import FokkerPlanck
from driftwell.matching.neural_ode import NeuralODE
from driftwell.matching.solution import Solution, load
from driftwell.matching.solve import solve

__all__ = [
    "AccuracyWarning",
    "FokkerPlanck",
    "Gaussian",
    "NeuralODE",
    "Solution",
    "SolveError",
    "load",
    "solve",
]
