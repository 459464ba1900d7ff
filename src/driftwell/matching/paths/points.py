"""The sets of points that travel with a sweep."""

from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Floats, stack, take
from driftwell.equations.start import Start
from driftwell.matching.frame import Cloud
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import AUDIT, BLOCK, Accuracy, carry
from driftwell.matching.paths.residual import Crowd
from driftwell.matching.paths.window import Window

# Tails are heavy if they make the spread this many times the bulk's, which ends this far out.
HEAVY, BULK_REACH = 3.0, 5.0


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
        moved = carry_branches(window, window.pose(0.0).enter(self.cloud), 0.0, 1.0, accuracy)[0]
        return self._replace(cloud=window.pose(1.0).leave(moved))

    def wrapped(self, flow: Flow, t: float) -> Self:
        """Points of an unrolled flow at t, with the density and score of its law on the circles."""
        clouds = [
            flow.branch_law(branch, t, x, True, AUDIT)
            for branch, x in enumerate(self.cloud.position)
        ]
        return self._replace(cloud=stack(clouds))

    def has_heavy_tails(self) -> bool:
        """Whether the farthest few of even points thin out as a power, and make up the spread."""
        reaches = np.sort(_reaches(self.cloud.position), axis=1)
        is_wide = (reaches**2).mean(1) > HEAVY**2
        return bool((is_wide & (reaches[:, -1] > HEAVY * reaches[:, -12])).any())

    def trimmed(self) -> Self:
        """Even points whose spread is the bulk's: copies replace the farthest."""
        branches = [take(self, b) for b in range(len(self.weights))]
        return stack([take(branch, _bulk(branch.cloud.position)) for branch in branches])

    def crowd(self, window: Window, s: float, branch_weights: Floats) -> Crowd:
        """Even points of the window's start, as the law at s."""
        moved = carry_branches(window, window.pose(0.0).enter(self.cloud), 0.0, s)[0]
        return Crowd.of(window.pose(s).place(moved.position), branch_weights)


def _reaches(x: Floats) -> Floats:
    """Distances from the median along each coordinate, in widths of the bulk."""
    low, middle, high = np.quantile(x, [0.16, 0.5, 0.84], axis=-2, keepdims=True)
    return np.abs(x - middle) / ((high - low) / 2 + 1e-300)


def _bulk(x: Floats) -> np.ndarray:
    reach = _reaches(x).max(1)
    return np.resize(np.flatnonzero(reach <= max(BULK_REACH, np.median(reach))), len(x))


def carry_branches(
    window: Window, cloud: Cloud, s_from: float, s_to: float, accuracy: Accuracy = AUDIT
) -> tuple[Cloud, Floats]:
    branches = range(len(cloud.position))
    return stack(
        [carry(window.branch(b), take(cloud, b), s_from, s_to, accuracy) for b in branches]
    )
