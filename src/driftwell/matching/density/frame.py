"""The moving coordinates z in which a window's law has mean zero and unit covariance.

A coordinate on a circle counts as two, its cosine and its sine, so that any function of z is
periodic. The frame may also turn, which keeps a law that circulates nearly at rest.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, namespace
from driftwell.distributions.domains import Domain
from driftwell.matching import chebyshev

# More terms would follow the sampling noise, which the network would then have to undo.
TERMS = 6
# These shares of the paths' own rotation are tried, in so many of its fastest planes.
TURNING_SHARES, MOST_PLANES = (1.0, 0.67, 0.33, 0.0), 8
# A plane that turns by fewer radians in a window stays at rest.
LEAST_ANGLE = 0.05
TURNING_POINTS, TRIAL_POINTS = 4_096, 1_024
# A frame that would move less than the first of these is held, until it would move by the second.
# It then adds no sampling noise, and leaves the network's features where they are.
SLOW_MOTION = 0.08, 0.2
# Once it lags this far behind the law, it makes up this share of that in each window.
LONGEST_LAG, CATCHING_UP = 1.0, 0.02


class DensityFrame(NamedTuple):
    """Chebyshev series in s for z = (y - mean) @ whitener, where y is x with its circles embedded.

    `levels` is the log density at z = 0 of a normal law with this mean and covariance.
    """

    means: Array  # (terms, m)
    whiteners: Array  # (terms, m, m)
    levels: Array  # (terms,)

    def at(self, s: Scalar) -> tuple[Array, Array, Array]:
        return self._summed(chebyshev.basis(s, TERMS))

    def rates_at(self, s: Scalar) -> tuple[Array, Array, Array]:
        return self._summed(chebyshev.slopes(s, TERMS))

    def _summed(self, terms: Array) -> tuple[Array, Array, Array]:
        whitener = namespace(terms).tensordot(terms, self.whiteners, 1)
        return terms @ self.means, whitener, terms @ self.levels

    @property
    def is_held(self) -> bool:
        """Whether the frame stays as it is, or only catches up steadily."""
        return bool(np.abs(self.levels[2:]).max() < 1e-9)

    def continuing(self, last: DensityFrame) -> Self:
        """Bends the frame so that it begins exactly where `last` ends."""
        parts = zip(self, last.at(1.0), self.at(0.0), strict=True)
        return type(self)(*(ramped(series, end - start, 0 * end) for series, end, start in parts))


def ramped(series: Array, first: Scalar, last: Scalar) -> Floats:
    """Adds to a series what runs linearly from `first` at s = 0 to `last` at s = 1."""
    series = np.array(series)
    series[0] += (last + first) / 2
    series[1] += (last - first) / 2
    return series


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
    shape: Callable[[Floats], Array],
    may_hold: bool,
) -> tuple[DensityFrame, float]:
    """Fits a frame to weighted paths (times, n, d), and returns its worst error in z as well.

    The frame turns so that the law stays most like the log density `shape` of z. It `may_hold`
    still only in a window so long that little motion in it means a slow law.
    """
    y, weights = embedded(domain, paths), weights / weights.sum()
    means = weights @ y
    y = y - means[:, None]
    covs = (y * weights[:, None]).mT @ y
    levels: Floats = np.full(len(y), -domain.dim / 2 * np.log(2 * np.pi))
    for pair in enumerate(np.flatnonzero(domain.wraps), domain.dim):
        # A short arc has no width across the circle, so it gets the width that it has along it.
        block, outward = np.ix_(range(len(y)), pair, pair), means[:, pair, None]
        covs[block] += np.einsum("tii->t", covs[block])[:, None, None] * outward * outward.mT
        radians = 2 * np.pi / domain.period[pair[1]]
        levels += np.log(radians * np.sqrt(np.einsum("tii->t", covs[block]) / 2))
    factors = np.linalg.cholesky(covs)
    levels -= np.log(np.einsum("tii->ti", factors)).sum(1)
    # Rows carry the units of x, which would mislead the choice of pivots.
    units = np.sqrt(np.einsum("tii->ti", covs))[:, :, None]
    whiteners = np.linalg.inv(factors / units).mT / units
    before = last.at(1.0)[1] if last else whiteners[0]
    for whitener, cov in zip(whiteners, covs, strict=True):
        whitener[:] = before = whitener @ _nearest_rotation(whitener.T @ cov @ before)
    turns = _turns(local_times, y[:, :TURNING_POINTS] @ whiteners, weights[:TURNING_POINTS], shape)
    motion = _misfit(means[:1], whiteners[:1], means, whiteners, factors)
    # A frame that turns about another point than the law's mean would swing the law around.
    is_still = np.allclose(turns[-1], turns[0], atol=1e-9)
    if last and is_still and (may_hold or last.is_held) and motion < SLOW_MOTION[last.is_held]:
        held = last.at(1.0)
        lag = _misfit(held[0][None], held[1], means, whiteners, factors)
        shares = local_times * CATCHING_UP * (lag > LONGEST_LAG)
        means, whiteners, levels = (
            np.asarray(first) + np.multiply.outer(shares, wanted[-1] - first)
            for first, wanted in zip(held, (means, whiteners, levels), strict=True)
        )
    whiteners = whiteners @ turns

    basis = chebyshev.basis(local_times, TERMS)
    fit = np.linalg.pinv(basis)
    frame = DensityFrame(fit @ means, np.tensordot(fit, whiteners, 1), fit @ levels)
    fitted = basis @ frame.means, np.tensordot(basis, frame.whiteners, 1)
    return frame.continuing(last) if last else frame, _misfit(*fitted, means, whiteners, factors)


def _misfit(
    means: Array, whiteners: Array, true_means: Floats, true_whiteners: Floats, factors: Floats
) -> float:
    """Returns the largest shift or strain in z, for a law whose covariances have these factors."""
    shifts = (means - true_means)[:, None] @ true_whiteners
    return float(max(np.abs(shifts).max(), np.abs(factors.mT @ (whiteners - true_whiteners)).max()))


def _nearest_rotation(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _turns(
    local_times: Floats, z: Floats, weights: Floats, shape: Callable[[Floats], Array]
) -> Floats:
    """Returns a rotation for each time, at a steady rate in each plane in which the paths turn.

    Paths can turn while their law does not, as in an inertial well. So each plane takes the share
    of their rate under which the points are most likely.
    """
    steps = _nearest_rotation((z[1:] * weights[:, None]).mT @ z[:-1]).sum(0)
    angles, planes = np.linalg.eigh(0.5j * (steps - steps.T))
    angles = (len(z) - 1) * np.arcsin((angles / (len(z) - 1)).clip(-1, 1))
    shares, tried = np.zeros(len(angles)), [len(z) // 2, -1]

    def turns(times: Floats) -> Floats:
        phases = np.exp(-1j * times[:, None] * shares * angles)
        return ((planes * phases[:, None]) @ planes.conj().T).real

    def likelihood(plane: int, share: float) -> float:
        shares[[plane, -1 - plane]] = share
        turned = z[tried, :TRIAL_POINTS] @ turns(local_times[tried])
        return float(sum(shape(points) @ weights[:TRIAL_POINTS] for points in turned))

    for plane in range(min(int((angles < -LEAST_ANGLE).sum()), MOST_PLANES)):
        scores = [likelihood(plane, share) for share in TURNING_SHARES]
        shares[[plane, -1 - plane]] = TURNING_SHARES[np.argmax(scores)]
    return turns(local_times)
