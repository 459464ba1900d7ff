"""Steps along the local-linear field, with a kernel that narrows as the two sets come to agree."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import median_distance, squared_distances
from driftwell.particles.local_linear import LocalLinear, Solver, fit_at
from driftwell.particles.moves import KernelMove

ANCHORS = 512
# Neighbourhoods are empty in more dimensions, so the kernel sees the target's principal ones.
MOST_DIMENSIONS = 8
# With this ridge a step of the squared bandwidth is stable, even on a thin curve.
DAMPING = 0.5
# A field is followed while the estimates from two halves of the data agree this well.
LEAST_AGREEMENT = 0.3
NARROWING, STEPS_AT_A_WIDTH = 0.65, 10


class KernelStepper:
    """Proposes one move after another, for sets whose columns have like scales.

    `units` are those scales, which a bandwidth of the user's own is given in.
    """

    def __init__(
        self, method: LocalLinear, divergence: FDivergence, q: Floats, p: Floats, units: Floats
    ) -> None:
        ridge = 1.0 if method.ridge is None else method.ridge
        self._solver = Solver(divergence, ridge, DAMPING, steps=2, reach=2.0)
        self._rate = float(divergence.conjugate(np.zeros(()))[2])
        self._is_fixed, self._steps = method.bandwidth is not None, 0
        self._basis = np.eye(len(units))[:, np.ptp(np.r_[q, p], axis=0) > 0]
        if method.bandwidth is not None:
            self._basis = self._basis * units[:, None] / method.bandwidth
            return
        if self._basis.shape[1] > MOST_DIMENSIONS:
            pooled = np.cov(np.r_[q, p].T)
            self._basis = np.linalg.eigh(pooled)[1][:, -MOST_DIMENSIONS:]
        self._basis = self._basis / (median_distance(np.r_[q, p] @ self._basis) / 2)

    def next_move(self, q: Floats, p: Floats, rng: np.random.Generator) -> KernelMove | None:
        """`q` and `p` are in random order. None once no bandwidth shows a difference."""
        while min(len(q), len(p)) >= 4 and self._basis.size:
            own, target = q @ self._basis, p @ self._basis
            anchors = own[rng.choice(len(own), min(ANCHORS, len(own)), replace=False)]
            if not self._is_fixed and _spacing(anchors) > 0.5:
                return None
            if self._is_fixed or self._steps < STEPS_AT_A_WIDTH:
                first, second = (
                    fit_at(anchors, own[half::2], target[half::2], 1.0, self._solver).slope
                    for half in (0, 1)
                )
                first, second = (_at_most_one(self._rate * slope) for slope in (first, second))
                agreement = 2 * (first * second).sum() / ((first**2 + second**2).sum() + 1e-300)
                if agreement > LEAST_AGREEMENT:
                    self._steps += 1
                    shifts = (first + second) / 2 @ np.linalg.pinv(self._basis)
                    return KernelMove(2 * self._basis, 2 * anchors, shifts)
            if self._is_fixed or _spacing(anchors) == 0:
                return None
            self._basis, self._steps = self._basis / NARROWING, 0
        return None


def _spacing(anchors: Floats) -> float:
    """The usual distance to the third nearest of the distinct anchors."""
    anchors = np.unique(anchors - anchors[0], axis=0)
    nearest = np.sort(squared_distances(anchors[::4], anchors), axis=1)[:, min(3, len(anchors) - 1)]
    return float(np.sqrt(np.median(nearest))) if len(anchors) > 1 else 0.0


def _at_most_one(moves: Floats) -> Floats:
    return moves / np.sqrt(1 + (moves**2).sum(1, keepdims=True))
