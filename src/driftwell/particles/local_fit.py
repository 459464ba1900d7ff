"""Fits a linear u at each point to the samples that it is given, weighed by a Gaussian kernel.

All points are in units of the bandwidth.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.core.devices import pairwise
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import kernel_columns, relative_kernel, with_ones
from driftwell.particles.local_newton import LocalProblems, maximise, monomials_of


@jax.tree_util.register_static
@dataclass(frozen=True)
class FitSettings:
    """Says how the local problems are regularised and solved.

    Attributes:
        damping: a further ridge that does not fade with more data, as a flow needs.
        steps: the number of Newton steps. None goes on until they settle.
        reach: the bound to which the log ratio of the two local kernel masses is clipped.
    """

    divergence: FDivergence
    ridge: float
    damping: float = 0.0
    steps: int | None = None
    reach: float = np.inf

    @property
    def least_dtype(self) -> type:
        """Allows float32 if the ridge keeps its rounding harmless."""
        return np.float32 if self.ridge >= 1 else np.float64


class LocalFit(NamedTuple):
    """Holds u (m,) and its gradient (m, d) at each point."""

    value: Array
    slope: Array


class KernelSamples(NamedTuple):
    points: Array  # (n, d)
    columns: Array  # as `kernel_columns` gives them
    shares: Array  # (n,): of the whole set


def kernel_samples(points: Array, shares: Array | None = None) -> KernelSamples:
    """Prepares points for the kernel, with even shares unless others are given."""
    if shares is None:
        shares = np.full(len(points), 1 / len(points), points.dtype)
    return KernelSamples(points, kernel_columns(points), shares)


def fit_all_pairs(x: Array, q: KernelSamples, p: KernelSamples, settings: FitSettings) -> LocalFit:
    """Fits u at x to all samples, on the host or on devices."""
    partners = len(q.points) + len(p.points) + x.shape[1] ** 2
    return pairwise(_fit_block, x, q, p, monomials_of(q.points), settings, partners=partners)


def _fit_block(
    x: Array, q: KernelSamples, p: KernelSamples, monomials: Array, settings: FitSettings
) -> LocalFit:
    return solved(x, local_problems(x, q, p, settings), monomials, settings)


def solved(
    x: Array,
    problems: LocalProblems,
    monomials: Array,
    settings: FitSettings,
    start: LocalFit | None = None,
) -> LocalFit:
    """Solves the problems that were set up at x. On the host it can go on from an earlier fit."""
    first = None if start is None else np.c_[start.slope, start.value - (start.slope * x).sum(1)]
    unknowns = maximise(problems, monomials, settings.divergence, settings.steps, first)
    return LocalFit((unknowns * with_ones(x)).sum(1), unknowns[:, :-1])


def local_problems(
    x: Array, q: KernelSamples, p: KernelSamples, settings: FitSettings
) -> LocalProblems:
    """Sets up the objective at each row of x, in the precision of x."""
    xp, divergence = namespace(x), settings.divergence
    (near_q, log_q, count_q), (near_p, log_p, count_p) = _weights(x, q), _weights(x, p)
    log_ratio = (log_p - log_q).astype(float).clip(-settings.reach, settings.reach)
    ratio = xp.exp(log_ratio.clip(*np.log(divergence.ratios)))
    near_q /= ratio[:, None].astype(x.dtype)
    return LocalProblems(
        weights=near_q,
        ratio=ratio,
        target_mean=near_p @ with_ones(p.points),
        ridge=settings.ridge / xp.minimum(count_p, count_q) + settings.damping,
    )


def _weights(x: Array, samples: KernelSamples) -> tuple[Array, Array, Array]:
    """Returns kernel weights that sum to one in each row, their log mass and effective number."""
    xp = namespace(x)
    weights, log_top = relative_kernel(x, samples.columns)
    weights *= samples.shares
    mass = weights.sum(1)
    weights /= mass[:, None]
    return weights, log_top + xp.log(mass), 1 / xp.vecdot(weights, weights)
