"""The observed information: minus the log likelihood's second derivatives."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.search.scores import Linearisation

# Differences are taken over this many standard errors, or less if a bound is near.
STEP = 0.1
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


def outer_product(here: Linearisation, is_free: np.ndarray) -> Information:
    """Berndt, Hall, Hall and Hausman's estimate needs no further evaluation."""
    return Information(here.vector, is_free, *here.directions(is_free))


def gauss_newton(here: Linearisation, is_free: np.ndarray, damping: float) -> Information:
    """Serves far from the top, where a term -r^2 / 2 curves by its squared score over r^2."""
    logs = here.terms.log_likelihood
    residuals = np.sqrt(np.maximum(2 * (logs.max() - logs - USUAL_FALL), 1))
    scaled = replace(here, scores=here.scores / residuals[:, None])
    return Information(here.vector, is_free, *scaled.directions(is_free, damping))


def observed(
    value_at: Callable[[Floats], float],
    here: Linearisation,
    is_free: np.ndarray,
    bounds: Floats,
    threads: Executor,
) -> Information:
    rough = outer_product(here, is_free)
    if not (count := rough.moves.shape[1]):
        return rough
    room = np.minimum(here.vector - bounds[0], bounds[1] - here.vector)[:, None]
    with np.errstate(all="ignore"):
        sizes = np.minimum(STEP, np.nanmin(room / np.abs(rough.moves), 0) / 2)
    upper, is_central = np.triu_indices(count, 1), count <= MOST_CENTRAL
    for _ in range(3):
        steps = (rough.moves * sizes).T
        pairs = steps[upper[0]] + steps[upper[1]]
        places = here.vector + np.r_[steps, -steps, pairs, -pairs[: is_central * len(pairs)]]
        gains = np.array(list(threads.map(value_at, places))) - here.value
        if np.isfinite(gains).all():
            break
        sizes = sizes / 10
    else:
        return rough
    ahead, behind, both, opposite = np.split(gains, [count, 2 * count, 2 * count + len(pairs)])
    mixed = ahead[upper[0]] + ahead[upper[1]] - both
    if is_central:
        mixed = (mixed + behind[upper[0]] + behind[upper[1]] - opposite) / 2
    matrix = np.diag(-ahead - behind)
    matrix[upper] = matrix[upper[::-1]] = mixed
    curvatures, axes = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    moves = rough.moves @ axes / np.sqrt(np.maximum(np.abs(curvatures), FLATTEST))
    return Information(here.vector, is_free, moves, rough.is_lost, curvatures.min() > -FLATTEST)
