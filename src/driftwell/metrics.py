"""Measures distances between two laws, from their samples or their log densities.

Samples have shape (n, d). Pairwise sums are taken in blocks, so memory does not grow as n^2.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist

from driftwell.core import checks
from driftwell.core.arrays import Floats, Seed, generator, slices
from driftwell.core.threads import side_by_side
from driftwell.particles.log_density import LogDensity
from driftwell.particles.stein import stein_discrepancy

__all__ = [
    "energy_distance",
    "ksd",
    "mmd",
    "sliced_wasserstein",
    "symmetric_f_divergence",
    "symmetric_kl",
]

BLOCK, MOST_DIRECTIONS = 512, 100_000
LogPdf = Callable[[Floats], Any]


def symmetric_f_divergence(log_p: LogPdf, log_q: LogPdf, from_p: Any, from_q: Any) -> float:
    """Computes (E_p + E_q)[(log p - log q)^2] / 2, as do Li, Hurault and Solomon (2023).

    `log_p` and `log_q` take all of the samples at once.
    """
    return float(sum((gap**2).mean() for gap in _log_ratios(log_p, log_q, from_p, from_q)) / 2)


def symmetric_kl(log_p: LogPdf, log_q: LogPdf, from_p: Any, from_q: Any) -> float:
    """Estimates KL(p, q) + KL(q, p).

    It is E_m[2 r tanh(r / 2)], for r = log p - log q and m = (p + q) / 2. No term is negative, so
    the estimate stays precise when the laws are close.
    """
    gaps = _log_ratios(log_p, log_q, from_p, from_q)
    return float(sum((gap * np.tanh(gap / 2)).mean() for gap in gaps))


def energy_distance(x: Any, y: Any) -> float:
    """Estimates 2 E|X - Y| - E|X - X'| - E|Y - Y'| without bias, so it can be just below zero."""
    return _discrepancy(*checks.sample_pair(x=x, y=y), np.negative)


def mmd(x: Any, y: Any, bandwidth: float | None = None) -> float:
    """Estimates the squared maximum mean discrepancy without bias.

    The kernel is exp(-|x - y|^2 / 2 bandwidth^2). The default bandwidth is the median distance.
    """
    x, y = checks.sample_pair(x=x, y=y)
    if bandwidth is None:
        distances = pdist(np.r_[x[:: len(x) // BLOCK + 1], y[:: len(y) // BLOCK + 1]])
        bandwidth = float(np.median(distances[distances > 0])) if distances.any() else 1.0
    width = checks.positive("bandwidth", bandwidth)
    return _discrepancy(x, y, lambda distance: np.exp(-((distance / width) ** 2) / 2))


def sliced_wasserstein(x: Any, y: Any, directions: int = 256, seed: Seed = 0) -> float:
    """Computes the root mean square of the 2-Wasserstein distances along random directions."""
    x, y = checks.sample_pair(x=x, y=y)
    directions = checks.count("directions", directions, most=MOST_DIRECTIONS)
    axes = generator(seed).standard_normal((directions, x.shape[1]))
    # Both quantile functions are constant between these levels, whatever the two sizes are.
    levels = np.unique(np.r_[np.arange(len(x) + 1) / len(x), np.arange(len(y) + 1) / len(y)])
    rows_x, rows_y = (((levels[1:] + levels[:-1]) / 2 * len(s)).astype(int) for s in (x, y))
    costs = [
        np.diff(levels) @ (np.sort(x @ axis)[rows_x] - np.sort(y @ axis)[rows_y]) ** 2
        for axis in axes / np.linalg.norm(axes, axis=1, keepdims=True)
    ]
    return float(np.sqrt(np.mean(costs)))


def ksd(x: Any, log_density: Callable[..., Any]) -> float:
    """Computes the kernel Stein discrepancy from a log density of one point, in `jax.numpy`.

    The kernel is (1 + |x - y|^2 / d)^(-1/2), with each column in units of its standard deviation.
    The figure means nothing for a density that jumps to zero at a boundary.
    """
    x = checks.rows("x", x)
    return stein_discrepancy(x, LogDensity(log_density, x.shape[1], len(x)).scores(x))


def _log_ratios(log_p: LogPdf, log_q: LogPdf, from_p: Any, from_q: Any) -> list[Floats]:
    return [
        np.ravel(log_p(x)).astype(float) - np.ravel(log_q(x))
        for x in checks.sample_pair(from_p=from_p, from_q=from_q)
    ]


def _discrepancy(x: Floats, y: Floats, kernel: Callable[[Floats], Floats]) -> float:
    def total(a: Floats, b: Floats) -> float:
        def strip(rows: slice) -> float:
            return sum(kernel(cdist(a[rows], b[others])).sum() for others in slices(len(b), BLOCK))

        return sum(side_by_side(strip, slices(len(a), BLOCK)))

    on_diagonal = kernel(np.zeros(1))[0]
    within = ((total(s, s) - len(s) * on_diagonal) / (len(s) * (len(s) - 1)) for s in (x, y))
    return float(sum(within) - 2 * total(x, y) / (len(x) * len(y)))
