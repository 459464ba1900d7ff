"""Averages under a law, with error bars that cover both the sampling and the solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.solution.error import Error
from driftwell.solution.path import ProbabilityPath, chunks

# An error bar compares this many separate averages. Student's t for them at 95% follows.
REPLICAS, STUDENT = 8, 2.4
# An integrand that is zero on all but this many points is averaged again, over the tails.
FEW_POINTS = 100

Integrand = Callable[[Floats], Array]


class Estimate(NamedTuple):
    """A value, and the half-width of an interval that holds the true value 95 times in 100."""

    value: Floats | float
    error: Floats | float


class Average(NamedTuple):
    """The mean and the variance of an integrand, and the points at which it is not zero."""

    mean: Floats
    variance: Floats
    hits: Floats


def average(path: ProbabilityPath, t: float, integrand: Integrand, n: int, rng: Rng) -> Average:
    x, weights = path.quadrature_for(t, integrand, n, rng)
    found = _summed(integrand, x, weights)
    if found.hits.min(initial=FEW_POINTS) < min(FEW_POINTS, len(x) / 100):
        return _summed(integrand, *path.tail_quadrature(t, n, rng))
    return found


def estimate(path: ProbabilityPath, t: float, integrand: Integrand, n: int, rng: Rng) -> Estimate:
    """A KL divergence K shifts a mean by sqrt(2 K) standard deviations at most, if it is small."""
    replicas = [average(path, t, integrand, -(-n // REPLICAS), rng) for _ in range(REPLICAS)]
    means, variances, hits = map(np.array, zip(*replicas, strict=True))
    error, variance = path.error.until(t), variances.mean(0) + means.var(0)
    sampling = STUDENT * means.std(0, ddof=1) / np.sqrt(REPLICAS)
    unseen = (hits.sum(0) == 0) * unseen_probability(n, error)
    return Estimate(means.mean(0), sampling + np.sqrt(2 * error.figure * variance) + unseen)


def moments_of(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    return weights @ x, np.atleast_2d(np.cov(x.T, aweights=weights, bias=True))


def unseen_probability(n: int, error: Error) -> float:
    """Returns how likely an event can be, in truth, if none of n points of the solution met it."""
    return 3 / n + error.figure


def _summed(integrand: Integrand, x: Floats, weights: Floats) -> Average:
    x, weights, parts = x[weights != 0], weights[weights != 0], []
    origin = np.asarray(integrand(x[:1]), float)[0]
    for rows in chunks(*x.shape):
        values = np.asarray(integrand(x[rows]), float)
        sums = (np.tensordot(weights[rows], v, 1) for v in (values, (values - origin) ** 2))
        parts.append((*sums, (values != 0).sum(0)))
    mean, square, hits = np.sum(parts, axis=0)
    return Average(mean, np.maximum(square - (mean - origin) ** 2, 0), hits)
