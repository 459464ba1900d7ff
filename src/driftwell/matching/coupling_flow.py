"""Velocity matching with an invertible network for the flow's map."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Rng
from driftwell.equations.base import Equation
from driftwell.matching.driver import drive
from driftwell.matching.frame import PathPoints
from driftwell.matching.networks.coupling import CouplingNetwork, OneByOneCouplingNetwork
from driftwell.matching.networks.field import Field
from driftwell.matching.outer_loop import sweep_until_tol
from driftwell.matching.paths.integration import carry
from driftwell.matching.paths.window import Window
from driftwell.matching.published import PublishedMethod, train_one_field
from driftwell.matching.training.recipe import VelocityMatching
from driftwell.solution.method import Method, Outcome, Settings

# One map moves nearly all points by less than this, in standard deviations and in nats.
LARGEST_CHANGE = 1.0


@dataclass(frozen=True, kw_only=True)
class CouplingFlow(VelocityMatching):
    """An invertible map pushes the start forward, so that a density needs no ODE.

    It is less accurate than `NeuralODE` for the same training, and much faster to query.

    Args:
        layers: coupling layers in each window. None chooses from the dimension.
        width: hidden units in each layer. None chooses from the dimension.
        bends: nonlinear bends of each coordinate in each layer. 0 gives affine couplings.

    The other arguments are those of `VelocityMatching`.
    """

    layers: int | None = None
    width: int | None = None
    bends: int = 7
    longest_warp: ClassVar[float] = 1.4

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("bends", self.bends, 0, 64)
        for name, value in (("layers", self.layers), ("width", self.width)):
            if value is not None:
                checks.count(name, value, 1, 1024)

    def run(self, problem: Equation, settings: Settings) -> Outcome:
        return drive(train_one_field if self.steps else sweep_until_tol, problem, self, settings)

    def check(self, problem: Equation) -> None:
        super().check(problem)
        if not problem.domain.is_whole_space:
            raise ValueError("CouplingFlow needs all of R^d, found a domain: use dw.NeuralODE()")

    def network(self, rng: Rng, inputs: int) -> Field:
        layers = self.layers or 2 * max(1, (inputs - 1).bit_length())
        width = self.width or min(8 + 4 * inputs, 128)
        return CouplingNetwork.untrained(rng, inputs, layers, width, self.bends)

    def follow_paths(self, window: Window, points: PathPoints, local_times: Array) -> PathPoints:
        return jax.vmap(lambda s: window.push(points, None, s))(local_times)

    def length_factor(self, window: Window, points: PathPoints) -> float:
        moved = carry(window, points, 0.0, 1.0)[0]
        changes = np.c_[
            moved.position - points.position, moved.log_density / points.position.shape[1]
        ]
        return LARGEST_CHANGE / (np.quantile(np.abs(changes), 0.95, axis=0).max() + 1e-9)

    @staticmethod
    def published(
        *, steps: int = 10_000, paths: int = 1_000, times: int = 20, objective: str = "score"
    ) -> Method:
        """Returns the couplings, optimiser and settings of Li, Hurault and Solomon (2023)."""
        return PublishedCouplingFlow(steps=steps, paths=paths, times=times, objective=objective)


@dataclass(frozen=True, kw_only=True)
class PublishedCouplingFlow(PublishedMethod, CouplingFlow):
    """The published 2d affine couplings of one coordinate each, or in 1-D a monotone map."""

    def network(self, rng: Rng, inputs: int) -> Field:
        bends = self.bends if inputs == 1 else 0
        return OneByOneCouplingNetwork.untrained(rng, inputs, 2 * inputs, 128, bends)
