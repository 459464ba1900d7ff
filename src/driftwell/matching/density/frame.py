"""The moving coordinates z, in which a window's law is nearly at rest and of about unit size.

A coordinate on a circle counts as two, its cosine and its sine, so that any function of z is
periodic.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, namespace
from driftwell.distributions.domains import Domain
from driftwell.matching import chebyshev

# More terms would follow the sampling noise, which the network would then have to undo.
TERMS = 6
# A series must follow the law's mean and covariance to this error in z.
LARGEST_MISFIT = 0.05

# See `registration.registered`.
Registration = Callable[[Floats, Floats, Floats, Floats, Floats], Floats | None]


class DensityFrame(NamedTuple):
    """Chebyshev series in s for z = (y - mean) @ whitener, where y is x with its circles embedded.

    `levels` takes up the change of volume, so that the network need not.
    """

    means: Array  # (terms, m)
    whiteners: Array  # (terms, m, m)
    levels: Array  # (terms,)

    @classmethod
    def at_rest(cls, mean: Array, whitener: Array, level: Scalar) -> Self:
        return cls(*(np.multiply.outer(np.eye(TERMS)[0], v) for v in (mean, whitener, level)))

    def at(self, s: Scalar) -> tuple[Array, Array, Array]:
        return self._summed(chebyshev.basis(s, TERMS))

    def rates_at(self, s: Scalar) -> tuple[Array, Array, Array]:
        return self._summed(chebyshev.slopes(s, TERMS))

    def _summed(self, terms: Array) -> tuple[Array, Array, Array]:
        whitener = namespace(terms).tensordot(terms, self.whiteners, 1)
        return terms @ self.means, whitener, terms @ self.levels

    def adjusted(self, changes: Floats) -> Self:
        """Returns the frame of z + (z, 1) @ change(s), given `changes` (terms, m + 1, m)."""
        nodes = chebyshev.nodes(TERMS)
        means, whiteners, _ = self.at(nodes)
        change = np.tensordot(chebyshev.basis(nodes, TERMS), changes, 1)
        whiteners = whiteners + whiteners @ change[:, :-1]
        means = means - (change[:, -1:] @ inverse(whiteners))[:, 0]
        levels = self.levels + np.einsum("tii->t", changes[:, :-1])
        return type(self)(
            chebyshev.series_through(means), chebyshev.series_through(whiteners), levels
        )

    def raised(self, first: float, last: float) -> Self:
        """Adds to the log density what runs from `first` at s = 0 to `last` at s = 1."""
        return self._replace(levels=_ramped(self.levels, first, last))

    def continuing(self, last: DensityFrame) -> Self:
        """Bends the frame so that it begins exactly where `last` ends."""
        parts = zip(self, last.at(1.0), self.at(0.0), strict=True)
        return type(self)(*(_ramped(series, end - start, 0 * end) for series, end, start in parts))


def inverse(matrices: Array) -> Floats:
    """Rows carry the units of x, which would mislead the choice of pivots."""
    units = np.linalg.norm(matrices, axis=-1, keepdims=True)
    return np.linalg.inv(matrices / units) / units.mT


def _ramped(series: Array, first: Scalar, last: Scalar) -> Floats:
    """Adds to a series what runs linearly from `first` at s = 0 to `last` at s = 1."""
    series = np.array(series)
    series[0] += (last + first) / 2
    series[1] += (last - first) / 2
    return series


def embedded_size(domain: Domain) -> int:
    return domain.dim + int(domain.wraps.sum())


def embedded(domain: Domain, x: Array) -> Array:
    """Puts each angle's cosine in its place, and its sine after all the coordinates."""
    if not domain.is_periodic:
        return x
    xp, angles = namespace(x), 2 * np.pi * x / domain.period
    sines = xp.sin(angles[..., domain.wraps])
    return xp.concatenate([xp.where(domain.wraps, xp.cos(angles), x), sines], axis=-1)


def unembedded(domain: Domain, y: Array) -> Floats:
    """Returns the points of the domain that lie nearest to y."""
    x, wraps = np.array(y[:, : domain.dim]), domain.wraps
    x[:, wraps] = np.arctan2(y[:, domain.dim :], x[:, wraps]) * domain.period[wraps] / (2 * np.pi)
    return domain.fold(x)


def fitted_frame(
    domain: Domain,
    local_times: Floats,
    paths: Floats,
    weights: Floats,
    last: DensityFrame | None,
    register: Registration | None,
    moments: tuple[Floats, Floats] | None = None,
) -> DensityFrame | None:
    """Fits a frame to weighted paths (times, n, d), unless they move too unevenly for one.

    It follows their means and covariances, which may be given as `moments`, or else what
    `register` makes of those.
    """
    y, weights = embedded(domain, paths), weights / weights.sum()
    means, covs = moments or _moments_of(y, weights)
    level: Scalar = -domain.dim / 2 * np.log(2 * np.pi)
    for pair in enumerate(np.flatnonzero(domain.wraps), domain.dim):
        # A short arc has no width across the circle, so it gets the width that it has along it.
        block, outward = np.ix_(range(len(y)), pair, pair), means.take(pair, 1)[..., None]
        covs[block] += np.einsum("tii->t", covs[block])[:, None, None] * outward * outward.mT
        radians = 2 * np.pi / domain.period[pair[1]]
        level += np.log(radians * np.sqrt(np.trace(covs[block][0]) / 2))
    factors = np.linalg.cholesky(covs)
    level -= np.log(np.diag(factors[0])).sum()
    whiteners = inverse(factors).mT
    for before, whitener, cov in zip(whiteners, whiteners[1:], covs[1:], strict=False):
        left, _, right = np.linalg.svd(whitener.T @ cov @ before)
        whitener[:] = whitener @ left @ right

    basis = chebyshev.basis(local_times, TERMS)
    fit = np.linalg.pinv(basis)
    shifts = (basis @ fit @ means - means)[:, None] @ whiteners
    strains = factors.mT @ (np.tensordot(basis @ fit, whiteners, 1) - whiteners)
    if not max(np.abs(shifts).max(), np.abs(strains).max()) < LARGEST_MISFIT:
        return None

    # Maps act on the first time's whitened points, which have no units.
    mean, whitener, level = last.at(1.0) if last else (means[0], whiteners[0], level)
    unwhitener = inverse(whiteners[0])
    first = _augmented((mean - means[0]) @ whiteners[0], unwhitener @ whitener)
    offsets = (means - means[0]) @ whiteners[0]
    guides = np.array([*map(_augmented, offsets, unwhitener @ whiteners, strict=True)])
    maps = guides @ first
    if register:
        y = (y - means[0]) @ whiteners[0]
        if (moved := register(first, guides, local_times, y, weights)) is None:
            return DensityFrame.at_rest(mean, whitener, level)
        maps = moved
    volumes = np.linalg.slogdet(maps)[1]
    whiteners = whiteners[0] @ maps[:, :-1, :-1]
    means = means[0] - (maps[:, -1:, :-1] @ inverse(whiteners))[:, 0]
    levels = level + (volumes - volumes[0]) * domain.dim / len(mean)
    frame = DensityFrame(fit @ means, np.tensordot(fit, whiteners, 1), fit @ levels)
    return frame.continuing(last) if last else frame


def _moments_of(y: Array, weights: Floats) -> tuple[Floats, Floats]:
    means = weights @ np.asarray(y)
    offsets = np.asarray(y) - means[:, None]
    return means, (offsets * weights[:, None]).mT @ offsets


def _augmented(mean: Floats, whitener: Floats) -> Floats:
    """Returns the square matrix that takes (y, 1) to ((y - mean) @ whitener, 1)."""
    return np.c_[np.r_[whitener, [-mean @ whitener]], np.eye(len(mean) + 1)[-1]]
