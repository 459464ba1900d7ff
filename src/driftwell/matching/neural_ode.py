"""The network is the velocity."""

from dataclasses import dataclass

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.matching.networks.field import Field
from driftwell.matching.networks.gated import GatedNetwork
from driftwell.matching.training.method import Method

# The first layer needs seven units for each direction. A wider second layer did not pay for itself.
WIDEST, SECOND_WIDTH = 464, 48
# A Gauss-Newton step costs the square of the width.
MOST_POLISHED_WIDTH = 256


@dataclass(frozen=True, kw_only=True)
class NeuralODE(Method):
    """A network gives the velocity, and an ODE along each path gives the density and score.

    Args:
        width: units in the first hidden layer. None chooses from the dimension.

    The other arguments are those of `Method`.
    """

    width: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width is not None:
            checks.count("width", self.width, 2, 4096)

    def field(self, rng: np.random.Generator, dim: int) -> Field:
        return self._network(rng, dim, dim)

    def aligned_field(self, rng: np.random.Generator, bases: Floats) -> Field:
        return self._network(rng, bases.shape[2], bases.shape[1]).aligned(bases)

    def _network(self, rng: np.random.Generator, dim: int, directions: int) -> GatedNetwork:
        first = self.width or min(8 * round((34 + 7 * directions) / 8), WIDEST)
        return GatedNetwork.at_rest(rng, dim, first, min(first, SECOND_WIDTH))

    def polishes(self, dim: int) -> bool:
        small = dim == 1 and (self.width or 0) <= MOST_POLISHED_WIDTH
        return small and self.objective == "score" and self.steps is None

    @staticmethod
    def published(
        *, steps: int = 10_000, paths: int = 1_000, times: int = 20, objective: str = "by_parts"
    ) -> Method:
        """The network, optimiser and settings of Li, Hurault and Solomon (2023)."""
        from driftwell.matching.published import PublishedNeuralODE  # Diffrax is slow to import

        return PublishedNeuralODE(steps=steps, paths=paths, times=times, objective=objective)
