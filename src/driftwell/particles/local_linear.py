"""Estimates a divergence's velocity field from particles q and target samples p.

At each x it maximises E_p[k u] - E_q[k c(u)] over u(y) = b + w . (y - x). The slope w is the
velocity. Where the data span many bandwidths, each tile of points meets only the samples near it.
"""

from dataclasses import dataclass

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Scalar
from driftwell.core.devices import leaves_host
from driftwell.particles.kernels import cheapest_dtype
from driftwell.particles.local_fit import FitSettings, LocalFit, fit_all_pairs, kernel_samples
from driftwell.particles.local_newton import monomial_count
from driftwell.particles.tiles import fit_tiles

# These bound the memory for products of coordinates: in all, and in each thread's tile.
MOST_PRODUCTS, MOST_TILE_PRODUCTS = 5 * 10**8, 2**24
# From here on tiles are worth their search, and float32 its rounding.
MANY_PAIRS = 2**20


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


def require_fittable(n: int, dim: int) -> None:
    """Refuses sizes at which the products of each particle's coordinates would not fit memory."""
    checks.count("the dimension for LocalLinear", dim, most=checks.MAX_DIMENSION)
    most = MOST_PRODUCTS // monomial_count(dim)
    checks.count(f"the number of particles for LocalLinear in {dim} dimensions", n, most=most)


def fit_at(
    x: Array, q: Array, p: Array, widths: Scalar, settings: FitSettings, shares: Array | None = None
) -> LocalFit:
    """Fits u at x (m, d), with one bandwidth or d of them. `shares` weighs the rows of q."""
    centre = p.mean(0)
    x, q, p = ((points - centre) / widths for points in (x, q, p))
    pairs = len(x) * (len(q) + len(p))
    is_large = isinstance(x, np.ndarray) and pairs > MANY_PAIRS
    is_spread = is_large and cheapest_dtype(x, q, p) is np.float64
    if is_large and not is_spread:
        x, q, p = (points.astype(settings.least_dtype) for points in (x, q, p))
    own, target = kernel_samples(q, shares), kernel_samples(p)
    tiles_fit_memory = len(q) * monomial_count(q.shape[1]) <= MOST_TILE_PRODUCTS
    if is_spread and tiles_fit_memory and shares is None and not leaves_host(pairs):
        value, slope = fit_tiles(np.asarray(x), own, target, settings)
    else:
        value, slope = fit_all_pairs(x, own, target, settings)
    return LocalFit(value, slope / widths)
