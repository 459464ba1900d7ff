"""Estimates a divergence's velocity field from particles q and target samples p.

At each x it maximises E_p[k u] - E_q[k c(u)] over u(y) = b + w . (y - x). The slope w is the
velocity. Newton's method solves all of these problems at once, with one matrix product a step.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Scalar, namespace, slices
from driftwell.core.devices import pairwise
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import cheapest_dtype, kernel_columns, relative_kernel, with_ones

# Newton's method stops once no typical log ratio changes by more than this.
MOST_NEWTON_STEPS, SETTLED = 40, 1e-3
MOST_PRODUCTS = 5 * 10**8
# From here on float32 is worth its rounding, which a ridge keeps harmless.
MANY_PAIRS = 2**21
# On the host, so many pairs at a time stay in the processor's cache.
CACHED_PAIRS = 2**15
# These keep the local Hessian invertible, even with no ridge and a single, distant neighbour.
LEAST_RIDGE, ROUNDING = 1e-8, 1e-13


@dataclass(frozen=True)
class LocalLinear:
    """Estimates any divergence's field from samples. A setting of None is chosen from the data.

    Args:
        bandwidth: s in exp(-|x - y|^2 / 2 s^2), in the data's own coordinates.
        ridge: how many observations' worth of belief that the slope is zero.
    """

    bandwidth: float | None = None
    ridge: float | None = None

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            checks.positive("bandwidth", self.bandwidth)
        if self.ridge is not None and checks.number("ridge", self.ridge) < 0:
            raise ValueError(f"ridge must not be negative, found {self.ridge}")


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


class LocalFit(NamedTuple):
    """Holds u (m,) and its gradient (m, d) at each point."""

    value: Array
    slope: Array


class _KernelSamples(NamedTuple):
    columns: Array  # as `kernel_columns` gives them
    basis: Array  # (n, d + 1): (y, 1)
    monomials: Array  # (n, k): for q, the products of the basis with itself
    shares: Array  # (n,), summing to one


def require_fittable(n: int, dim: int) -> None:
    """Refuses sizes at which the products of each particle's coordinates would not fit memory."""
    checks.count("the dimension for LocalLinear", dim, most=checks.MAX_DIMENSION)
    most = MOST_PRODUCTS // ((dim + 1) * (dim + 2) // 2)
    checks.count(f"the number of particles for LocalLinear in {dim} dimensions", n, most=most)


def fit_at(
    x: Array, q: Array, p: Array, widths: Scalar, settings: FitSettings, shares: Array | None = None
) -> LocalFit:
    """Fits u at x (m, d), with one bandwidth or d of them. `shares` weighs the rows of q."""
    centre = p.mean(0)
    x, q, p = ((points - centre) / widths for points in (x, q, p))
    is_large = len(x) * (len(q) + len(p)) > MANY_PAIRS
    if isinstance(x, np.ndarray) and is_large and settings.ridge >= 1:
        dtype = cheapest_dtype(x, q, p)
        x, q, p = (points.astype(dtype) for points in (x, q, p))
    rows, columns = np.triu_indices(q.shape[1] + 1)
    even_q, even_p = (np.full(n, 1 / n, x.dtype) for n in (len(q), len(p)))
    basis = with_ones(q)
    products = basis[:, rows] * basis[:, columns]
    own = _KernelSamples(kernel_columns(q), basis, products, even_q if shares is None else shares)
    target = _KernelSamples(kernel_columns(p), with_ones(p), p[:, :0], even_p)
    partners = len(q) + len(p) + q.shape[1] ** 2
    value, slope = pairwise(_fit_block, x, own, target, settings, partners=partners)
    return LocalFit(value, slope / widths)


def _neighbours(x: Array, samples: _KernelSamples) -> tuple[Array, Array, Array]:
    """Returns kernel weights that sum to one in each row, their log mass and effective number."""
    xp = namespace(x)
    weights, log_top = relative_kernel(x, samples.columns)
    weights *= samples.shares
    mass = weights.sum(1)
    weights /= mass[:, None]
    return weights, log_top + xp.log(mass), 1 / xp.einsum("mn,mn->m", weights, weights)


def _fit_block(x: Array, q: _KernelSamples, p: _KernelSamples, settings: FitSettings) -> LocalFit:
    """Sums over pairs in the precision of x, and solves the local systems in float64."""
    xp, dim, divergence = namespace(x), x.shape[1], settings.divergence
    (near_q, log_q, count_q), (near_p, log_p, count_p) = _neighbours(x, q), _neighbours(x, p)
    log_ratio = (log_p - log_q).astype(float).clip(-settings.reach, settings.reach)
    ratio = xp.exp(log_ratio.clip(*np.log(divergence.ratios)))
    p_term = ratio[:, None] * (near_p @ p.basis)

    # The unknowns (w, b) give u(y) = w . y + b, so that the products serve every x.
    level = divergence.h(ratio)
    unknowns = xp.concatenate([xp.zeros_like(x), level[:, None]], axis=1)
    curvature = divergence.slopes(level)[1]
    ridge = settings.ridge / xp.minimum(count_p, count_q) + settings.damping + LEAST_RIDGE
    penalty = (curvature * ridge)[:, None] * np.r_[np.ones(dim), 0.0]
    entries, identity = _triangle_index(dim + 1), np.eye(dim + 1)
    # With w = 0 the ratio is even, and the first step needs no further pass over the pairs.
    moments = near_q @ q.monomials
    q_term, moments = ratio[:, None] * moments[:, entries[-1]], curvature[:, None] * moments
    steps = 1 if divergence.is_quadratic else settings.steps or MOST_NEWTON_STEPS
    for left in reversed(range(steps)):
        gradient = p_term - q_term - penalty * unknowns
        hessian = moments[:, entries] * (1 + ROUNDING * identity) + penalty[:, :, None] * identity
        step = xp.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        # A step is shortened if it would change the typical log ratio by much.
        size = xp.sqrt(xp.abs((step * gradient).sum(1, keepdims=True) * curvature[:, None]) + 1e-30)
        size = size / ratio[:, None]
        unknowns = unknowns + (step if divergence.is_quadratic else step / xp.sqrt(1 + size**2))
        if not left or (xp is np and size.max() < SETTLED):
            break
        moments, q_term = _tilted_moments(unknowns.astype(x.dtype), near_q, q, divergence)
    return LocalFit((unknowns * with_ones(x)).sum(1), unknowns[:, :-1])


def _tilted_moments(
    unknowns: Array, near: Array, q: _KernelSamples, divergence: FDivergence
) -> tuple[Array, Array]:
    """Returns the local means of c''(u) times all monomials, and of c'(u) times (y, 1)."""
    count = near.shape[1]
    size = CACHED_PAIRS // len(near) + 1 if isinstance(near, np.ndarray) else count
    moments = q_term = 0 * unknowns[:, :1]
    for own in slices(count, size):
        ratios, curvatures = divergence.slopes(unknowns @ q.basis[own].T)
        weights = near[:, own] * curvatures
        moments = moments + weights @ q.monomials[own]
        q_term = (
            q_term + (weights if ratios is curvatures else near[:, own] * ratios) @ q.basis[own]
        )
    return moments, q_term


def _triangle_index(size: int) -> np.ndarray:
    """Tells where each entry of a symmetric matrix stands in its flattened upper triangle."""
    entries = np.zeros((size, size), int)
    entries[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(entries, entries.T)
