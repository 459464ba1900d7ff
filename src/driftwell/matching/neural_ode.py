"""Velocity matching with a network for the velocity."""

from dataclasses import dataclass

from driftwell.core import checks
from driftwell.core.arrays import Rng, stack
from driftwell.equations.base import Equation
from driftwell.matching.driver import drive
from driftwell.matching.networks.field import Field
from driftwell.matching.networks.gated import GatedNetwork
from driftwell.matching.outer_loop import sweep_until_tol
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.window import Window
from driftwell.matching.published import PublishedNeuralODE, train_one_field
from driftwell.matching.training.feature_directions import nonlinear_directions
from driftwell.matching.training.recipe import VelocityMatching
from driftwell.matching.training.soap import LONGEST_ROTATED_AXIS
from driftwell.solution.method import Method, Outcome, Settings

# The first layer needs seven units for each direction. A wider second layer did not pay for itself.
SECOND_WIDTH = 48
# Both layers feed the output, whose weights learn slowly unless SOAP rotates them.
WIDEST = LONGEST_ROTATED_AXIS - SECOND_WIDTH
# A Gauss-Newton step costs the square of the width.
MOST_GAUSS_NEWTON_WIDTH = 256


@dataclass(frozen=True, kw_only=True)
class NeuralODE(VelocityMatching):
    """A network gives the velocity, and an ODE along each path gives the density and score.

    Args:
        width: units in the first hidden layer. None chooses from the dimension. More than 464
            train far more slowly.

    The other arguments are those of `VelocityMatching`.
    """

    width: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width is not None:
            checks.count("width", self.width, 2, 4096)

    def run(self, problem: Equation, settings: Settings) -> Outcome:
        return drive(train_one_field if self.steps else sweep_until_tol, problem, self, settings)

    def network(self, rng: Rng, inputs: int, directions: int = 0) -> GatedNetwork:
        first = self.width or min(8 * round((34 + 7 * (directions or inputs)) / 8), WIDEST)
        return GatedNetwork.untrained(rng, inputs, first, min(first, SECOND_WIDTH))

    def first_field(
        self, equation: Equation, window: Window, bulk: WeightedPoints, rng: Rng
    ) -> Field:
        if equation.dim == 1 or equation.domain.is_periodic:
            return super().first_field(equation, window, bulk, rng)
        (law,) = MeanField.of(equation, bulk).samples(window, [0.0])
        found = nonlinear_directions(equation, window, law, rng)
        return stack([self.network(rng, equation.dim, own.shape[1]).aligned(own) for own in found])

    def uses_gauss_newton(self, dim: int) -> bool:
        is_small = dim == 1 and (self.width or 0) <= MOST_GAUSS_NEWTON_WIDTH
        return is_small and self.objective == "score"

    @staticmethod
    def published(
        *, steps: int = 10_000, paths: int = 1_000, times: int = 20, objective: str = "by_parts"
    ) -> Method:
        """Returns the network, optimiser and settings of Li, Hurault and Solomon (2023)."""
        return PublishedNeuralODE(steps=steps, paths=paths, times=times, objective=objective)
