"""The observed information: minus the log likelihood's second derivatives."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.search.scores import Linearisation

# Differences are taken over this many standard errors, or less if a bound is near.
STEP = 0.1
# A difference that proves so many times longer is shortened, at most so often.
LONGEST, MOST_SHORTENINGS = 2.0, 8
# A move that the scores do not feel counts if it curves by this share of one parameter's own.
LEAST_IDLE_CURVATURE = 0.1
# With more parameters, mixed differences are one-sided, which halves their number.
MOST_CENTRAL = 10
# A direction curves by at least this share of what its scores suggest.
FLATTEST = 1e-3
# Under a model that fits, most terms lie within this of the greatest.
USUAL_FALL = 4.0


@dataclass(frozen=True)
class Information:
    """`moves` (p, k) whiten the information at `vector`, so the covariance is moves moves^T.

    `is_lost` marks the free parameters that the data cannot tell apart.
    """

    vector: Floats
    is_free: np.ndarray
    moves: Floats
    is_lost: np.ndarray
    is_maximum: bool = True

    @property
    def covariance(self) -> Floats:
        return self.moves @ self.moves.T

    @property
    def errors(self) -> Floats:
        return np.linalg.norm(self.moves, axis=1)

    def in_errors(self, changes: Floats) -> Floats:
        """Divides changes of the parameters by their standard errors, where they have any."""
        errors = np.where(self.is_lost | (self.errors == 0), np.inf, self.errors)
        return changes / errors


def outer_product(here: Linearisation, is_free: np.ndarray, damping: float = 0.0) -> Information:
    """Berndt, Hall, Hall and Hausman's estimate needs no further evaluation."""
    moves, idle = here.directions(is_free, damping)
    return Information(here.vector, is_free, moves, here.lost_along(idle, is_free))


def gauss_newton(here: Linearisation, is_free: np.ndarray, damping: float) -> Information:
    """Serves far from the top, where a term -r^2 / 2 curves by its squared score over r^2."""
    logs = here.terms.log_likelihood
    residuals = np.sqrt(np.maximum(2 * (logs.max() - logs - USUAL_FALL), 1))
    return outer_product(replace(here, scores=here.scores / residuals[:, None]), is_free, damping)


def observed(
    value_at: Callable[[Floats], float],
    here: Linearisation,
    is_free: np.ndarray,
    bounds: Floats,
    threads: Executor,
) -> Information:
    """The scores give the directions. Those of few observations may miss or misjudge some."""
    rough, idle = outer_product(here, is_free), here.directions(is_free)[1]
    moves = np.c_[rough.moves, idle]
    room = np.minimum(here.vector - bounds[0], bounds[1] - here.vector)[:, None]
    with np.errstate(all="ignore"):
        sizes = np.fmin(STEP, np.fmin.reduce(room / np.abs(moves), 0) / 2)

    def gains_at(steps: Floats) -> Floats:
        return np.array(list(threads.map(value_at, here.vector + steps))) - here.value

    for _ in range(MOST_SHORTENINGS):
        steps = (moves * sizes).T
        ahead, behind = gains_at(steps), gains_at(-steps)
        lengths = np.sqrt(np.abs(ahead + behind)) / STEP
        if (lengths < LONGEST).all():
            break
        sizes = sizes / np.where(lengths < LONGEST, 1, np.fmin(lengths, 10))
    else:
        return rough
    is_kept = (np.arange(len(sizes)) < rough.moves.shape[1]) | (
        -ahead - behind > LEAST_IDLE_CURVATURE * sizes**2
    )
    is_lost = here.lost_along(moves[:, ~is_kept], is_free)
    steps, sizes, ahead, behind = (each[is_kept] for each in (steps, sizes, ahead, behind))
    upper = np.triu_indices(len(steps), 1)
    pairs = steps[upper[0]] + steps[upper[1]]
    mixed = ahead[upper[0]] + ahead[upper[1]] - gains_at(pairs)
    if len(steps) <= MOST_CENTRAL:
        mixed = (mixed + behind[upper[0]] + behind[upper[1]] - gains_at(-pairs)) / 2
    if not (len(steps) and np.isfinite(mixed).all()):
        return rough
    matrix = np.diag(-ahead - behind)
    matrix[upper] = matrix[upper[::-1]] = mixed
    curvatures, axes = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    moves = moves[:, is_kept] @ axes / np.sqrt(np.maximum(np.abs(curvatures), FLATTEST))
    return Information(here.vector, is_free, moves, is_lost, curvatures.min() > -FLATTEST)
