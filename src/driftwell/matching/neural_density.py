"""Velocity matching with a network for the log density."""

from dataclasses import dataclass

from driftwell.core import checks
from driftwell.core.devices import current_mesh
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, require_sde
from driftwell.equations.paths.attractors import Attractors
from driftwell.equations.wells import wells_of
from driftwell.matching.density.frame import embedded_size
from driftwell.matching.density.network import EDGE_GAINS, Perceptron
from driftwell.matching.density.run import DensityRun
from driftwell.matching.steady.run import SteadyRun
from driftwell.solution.method import Method, Outcome, Settings

# The first layer has this many units for each input, within these limits. Two narrow ones follow.
UNITS_PER_INPUT, NARROWEST, WIDEST = 8, 64, 400


@dataclass(frozen=True, kw_only=True)
class NeuralDensity(Method):
    """A network gives the log density g in each time window, and the velocity follows from it.

    That velocity is b - div D - D grad g. The method suits an SDE whose paths circulate, shear or
    hop between wells. A flow would keep every ripple that it has ever made, and a smooth g has
    none to keep.

    Args:
        width: units in the first hidden layer. None chooses from the problem. Each well that a
            sharp ridge bounds adds four more.
    """

    width: int | None = None

    def __post_init__(self) -> None:
        if self.width is not None:
            checks.count("width", self.width, 2, 500)

    def run(self, problem: Equation, settings: Settings) -> Outcome:
        sde = require_sde(problem, "NeuralDensity")
        if sde.interacts or current_mesh():
            raise ValueError("NeuralDensity takes no interaction and no devices: use NeuralODE")
        wells = wells_of(sde)
        network = self._network(sde, settings, len(wells.means) if wells else 0)
        return DensityRun(sde, self, settings).outcome(network, wells)

    def steady(self, sde: DriftDiffusion, attractors: Attractors, settings: Settings) -> Outcome:
        """Finds the steady law of an equation that has no interaction."""
        return SteadyRun(sde, settings).outcome(attractors, self._network(sde, settings))

    def _network(self, sde: DriftDiffusion, settings: Settings, wells: int = 0) -> Perceptron:
        inputs = embedded_size(sde.domain)
        # The wells' own units do most of the work, in any dimension.
        usual = NARROWEST if wells else min(max(UNITS_PER_INPUT * inputs, NARROWEST), WIDEST)
        first = self.width or usual
        widths = first + len(EDGE_GAINS) * wells, *[min(first, NARROWEST)] * 2
        network = Perceptron.untrained(settings.rng, inputs + wells, widths)
        return network.for_wells(wells) if wells else network
