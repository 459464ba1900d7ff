"""The local-linear estimate of a divergence's velocity field, from two sets of samples.

At each x it maximises E_p[k u] - E_q[k c(u)] over u(y) = b + w . (y - x). The slope w is the
velocity. Newton's method solves all of these problems at once, with one matrix product a step.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Scalar, namespace
from driftwell.core.devices import pairwise
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import cheapest_type, kernel_columns, relative_kernel, with_ones

MOST_NEWTON_STEPS, SETTLED = 40, 1e-3
MOST_PRODUCTS = 5 * 10**8
# From here on float32 is worth its rounding, which a ridge keeps harmless.
MANY_PAIRS = 2**21
# These keep the local Hessian invertible, even with no ridge and a single, distant neighbour.
LEAST_RIDGE, ROUNDING = 1e-8, 1e-13


@dataclass(frozen=True)
class LocalLinear:
    """Estimates any divergence's field from samples. None is chosen on held-out points.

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
    """How the local problems are posed.

    Attributes:
        damping: a further ridge that does not fade with more data, as a flow needs.
        steps: Newton steps. None goes on until they settle.
        reach: the largest log ratio of the two local masses that is believed.
    """

    divergence: FDivergence
    ridge: float
    damping: float = 0.0
    steps: int | None = None
    reach: float = np.inf


class LocalFit(NamedTuple):
    """u and its gradient at each point."""

    value: Array
    slope: Array


class _Samples(NamedTuple):
    columns: Array  # as `kernel_columns` gives them
    powers: Array  # (n, k): (y, 1), and for q its products with itself
    shares: Array  # (n,), summing to one


def require_fittable(n: int, dim: int) -> None:
    """Each of n particles holds the products of its coordinates."""
    checks.count("the dimension for LocalLinear", dim, most=checks.MAX_DIMENSION)
    most = MOST_PRODUCTS // ((dim + 1) * (dim + 2) // 2)
    checks.count(f"the number of particles for LocalLinear in {dim} dimensions", n, most=most)


def fit_at(
    x: Array,
    q: Array,
    p: Array,
    widths: Scalar,
    settings: FitSettings,
    q_shares: Array | None = None,
) -> LocalFit:
    """`widths` is the bandwidth, for all columns or for each."""
    centre = p.mean(0)
    x, q, p = ((points - centre) / widths for points in (x, q, p))
    if (
        isinstance(x, np.ndarray)
        and len(x) * (len(q) + len(p)) > MANY_PAIRS
        and settings.ridge >= 1
    ):
        kind = cheapest_type(x, q, p)
        x, q, p = (points.astype(kind) for points in (x, q, p))
    rows, columns = np.triu_indices(q.shape[1] + 1)
    even_q, even_p = (np.full(len(points), 1 / len(points), x.dtype) for points in (q, p))
    products = with_ones(q)[:, rows] * with_ones(q)[:, columns]
    own = _Samples(kernel_columns(q), products, even_q if q_shares is None else q_shares)
    target = _Samples(kernel_columns(p), with_ones(p), even_p)
    partners = len(q) + len(p) + q.shape[1] ** 2
    value, slope = pairwise(_fit_block, x, own, target, settings, partners=partners)
    return LocalFit(value, slope / widths)


def _neighbours(x: Array, samples: _Samples) -> tuple[Array, Array, Array]:
    """Weights that sum to one in each row, the log of their mass, and their effective number."""
    xp = namespace(x)
    weights, log_top = relative_kernel(x, samples.columns)
    weights *= samples.shares
    mass = weights.sum(1)
    weights /= mass[:, None]
    return weights, log_top + xp.log(mass), 1 / xp.einsum("mn,mn->m", weights, weights)


def _fit_block(x: Array, q: _Samples, p: _Samples, settings: FitSettings) -> LocalFit:
    """The sums over pairs are in the precision of x, and the local algebra in float64."""
    xp, dim, divergence = namespace(x), x.shape[1], settings.divergence
    (near_q, log_q, count_q), (near_p, log_p, count_p) = _neighbours(x, q), _neighbours(x, p)
    log_ratio = (log_p - log_q).astype(float).clip(-settings.reach, settings.reach)
    ratio = xp.exp(log_ratio.clip(*np.log(divergence.ratios)))
    pull = ratio[:, None] * (near_p @ p.powers)

    # The unknowns (w, b) give u(y) = w . y + b, so that the products serve every x.
    level = divergence.h(ratio)
    unknowns = xp.concatenate([xp.zeros_like(x), level[:, None]], axis=1)
    bend = divergence.conjugate(level)[2]
    ridge = settings.ridge / xp.minimum(count_p, count_q) + settings.damping + LEAST_RIDGE
    penalty = (bend * ridge)[:, None] * np.r_[np.ones(dim), 0.0]
    entries, identity = _entries(dim + 1), np.eye(dim + 1)
    basis = q.powers[:, entries[-1]]
    # With w = 0 the ratio is even, and the first step needs no further pass over the pairs.
    moments = near_q @ q.powers
    push, moments = ratio[:, None] * moments[:, entries[-1]], bend[:, None] * moments
    for left in reversed(
        range(1 if divergence.is_quadratic else settings.steps or MOST_NEWTON_STEPS)
    ):
        gradient = pull - push - penalty * unknowns
        hessian = moments[:, entries] * (1 + ROUNDING * identity) + penalty[:, :, None] * identity
        step = xp.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        # The step's size, as a typical change in the log ratio. A large one is shortened.
        size = xp.sqrt(xp.abs((step * gradient).sum(1, keepdims=True) * bend[:, None]) + 1e-30)
        size = size / ratio[:, None]
        unknowns = unknowns + (step if divergence.is_quadratic else step / xp.sqrt(1 + size**2))
        if not left or (xp is np and size.max() < SETTLED):
            break
        _, ratios, bends = divergence.conjugate(unknowns.astype(x.dtype) @ basis.T)
        moments = (near_q * bends) @ q.powers
        push = moments[:, entries[-1]] if ratios is bends else (near_q * ratios) @ basis
    return LocalFit((unknowns * with_ones(x)).sum(1), unknowns[:, :-1])


def _entries(size: int) -> Floats:
    """Where each entry of a symmetric matrix stands among those of its upper triangle."""
    entries = np.zeros((size, size), int)
    entries[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(entries, entries.T)
