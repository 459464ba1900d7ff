from . import metrics as metrics
from .core.errors import AccuracyWarning as AccuracyWarning, SolveError as SolveError
from .distributions.base import Gaussian as Gaussian, GaussianMixture as GaussianMixture
from .distributions.domains import Box as Box, Periodic as Periodic
from .distributions.formula_law import Density as Density
from .distributions.product import Product as Product
from .distributions.rough_laws import (
    Barenblatt as Barenblatt,
    Empirical as Empirical,
    PointMass as PointMass,
    Uniform as Uniform,
)
from .equations.continuity import Continuity as Continuity
from .equations.fokker_planck import FokkerPlanck as FokkerPlanck
from .equations.gradient_flow import (
    Divergence as Divergence,
    Entropy as Entropy,
    GradientFlow as GradientFlow,
    Interaction as Interaction,
    InternalEnergy as InternalEnergy,
    Potential as Potential,
)
from .equations.porous_medium import PorousMedium as PorousMedium
from .estimators.adapt.adapter import FlowAdapter as FlowAdapter
from .estimators.impute.imputer import FlowImputer as FlowImputer
from .estimators.impute.pooling import PooledEstimates as PooledEstimates, pool as pool
from .grid.method import Grid as Grid
from .matching.coupling_flow import CouplingFlow as CouplingFlow
from .matching.neural_density import NeuralDensity as NeuralDensity
from .matching.neural_ode import NeuralODE as NeuralODE
from .particles.divergences import FDivergence as FDivergence
from .particles.fields import velocity_field as velocity_field
from .particles.local_linear import LocalLinear as LocalLinear
from .particles.particle_flow import ParticleFlow as ParticleFlow
from .particles.stein import SVGD as SVGD, NadarayaWatson as NadarayaWatson
from .particles.transport import Transport as Transport, transport as transport
from .sampling.posterior import Posterior as Posterior
from .sampling.sample import sample as sample, sample_numpyro as sample_numpyro
from .solution.averages import Estimate as Estimate
from .solution.law import Law as Law
from .solution.passage import Passage as Passage
from .solution.solution import Solution as Solution
from .solving.loading import load as load
from .solving.passage import first_passage as first_passage, relaxation_rates as relaxation_rates
from .solving.solve import solve as solve
from .solving.stationary import stationary as stationary

__version__: str
from .fitting.data.exits import ExitTimes as ExitTimes
from .fitting.data.series import TimeSeries as TimeSeries
from .fitting.data.snapshots import Snapshots as Snapshots
from .fitting.expectation import Expectation as Expectation, expectation as expectation
from .fitting.fit import fit as fit
from .fitting.likelihood import LogLikelihood as LogLikelihood, log_likelihood as log_likelihood
from .fitting.result import Fit as Fit
