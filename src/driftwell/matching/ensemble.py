"""The sets of points that travel with a sweep."""

from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Floats, stack, take
from driftwell.equations.start import Start
from driftwell.matching.frame import Cloud
from driftwell.matching.integration import AUDIT, BLOCK, Accuracy, carry
from driftwell.matching.residual import Crowd
from driftwell.matching.window import Window


class Ensemble(NamedTuple):
    """Weighted points in x. Leading axes run over branches, then points."""

    cloud: Cloud
    weights: Floats

    @classmethod
    def wide(cls, start: Start, rng: np.random.Generator, n: int) -> Self:
        """Points that favour the tails."""
        return cls._at(start, [part.wide_quadrature(rng, n) for part in start.parts])

    @classmethod
    def even(cls, start: Start, rng: np.random.Generator) -> Self:
        """One block of equally weighted points for averages."""
        return cls._at(
            start, [(part.quadrature(rng, BLOCK), np.ones(BLOCK)) for part in start.parts]
        )

    @classmethod
    def _at(cls, start: Start, draws: list[tuple[Floats, Floats]]) -> Self:
        pairs = zip(start.parts, draws, strict=True)
        return cls(
            *stack([(Cloud(x, *part.log_density_and_score(x)), w) for part, (x, w) in pairs])
        )

    def through(self, window: Window, accuracy: Accuracy = AUDIT) -> Self:
        moved = carry_branches(window, window.pose(0.0).enter(self.cloud), 0.0, 1.0, accuracy)
        return self._replace(cloud=window.pose(1.0).leave(moved))

    def crowd(self, window: Window, s: float, branch_weights: Floats) -> Crowd:
        """Even points of the window's start, as the law at s."""
        moved = carry_branches(window, window.pose(0.0).enter(self.cloud), 0.0, s)
        return Crowd.of(window.pose(s).place(moved.position), branch_weights)


def carry_branches(
    window: Window, cloud: Cloud, s_from: float, s_to: float, accuracy: Accuracy = AUDIT
) -> Cloud:
    branches = range(len(cloud.position))
    return stack(
        [carry(window.branch(b), take(cloud, b), s_from, s_to, accuracy) for b in branches]
    )
