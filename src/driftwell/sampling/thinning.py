"""Picks a few of many draws, so that their averages and quantiles are those of all."""

import numpy as np

from driftwell.core.arrays import Floats, Rng

# Quantile functions are matched on ramps between these levels, which crowd towards the tails.
_LOWER_LEVELS = np.array([0.002, 0.012, 0.025, 0.042, 0.058, 0.09, 0.18, 0.36])
LEVELS = np.r_[_LOWER_LEVELS, 1 - _LOWER_LEVELS[::-1]]
# Each round compares so many kept draws with as many others, so its cost does not grow with n.
ROUNDS, SWAPS_IN_ROUND, CANDIDATES = 40, 12, 256
# A few hundred draws can match the quantiles of only so many columns, and so many cross moments.
MOST_RAMPED, MOST_PRODUCTS = 40, 16
# Squares that vary more than this count for less. No few draws hold the variance of a heavy tail,
# and chasing it would bend the quantiles. A Gaussian's vary by 1.4, and an exponential's by 2.8.
MOST_SQUARES_SPREAD = 4.0


def representatives(arrays: list[Floats], n: int, rng: Rng) -> np.ndarray:
    """Returns the indices of n rows that all arrays share. It improves a random choice by swaps.

    Quantiles are matched for the first columns of each array before the rest.
    """
    ranks = np.concatenate([np.arange(array.shape[1]) for array in arrays])
    values = np.concatenate(arrays, axis=1)[:, np.argsort(ranks, kind="stable")]
    order = rng.permutation(len(values))
    if len(values) <= n:
        return np.resize(order, n)
    features = _features(values, rng)
    excess = features[order[:n]].sum(0)
    for _ in range(ROUNDS):
        inside, outside = (
            first + rng.choice(count, min(count, CANDIDATES), replace=False)
            for first, count in ((0, n), (n, len(values) - n))
        )
        old, new = features[order[inside]], features[order[outside]]
        costs = (old**2).sum(1)[:, None] + (new**2).sum(1) - 2 * old @ new.T
        for _ in range(SWAPS_IN_ROUND):
            changes = costs + 2 * (new @ excess - (old @ excess)[:, None])
            i, j = np.unravel_index(changes.argmin(), changes.shape)
            if changes[i, j] >= 0:
                break
            excess += new[j] - old[i]
            order[[inside[i], outside[j]]] = order[[outside[j], inside[i]]]
            costs[i], costs[:, j] = np.inf, np.inf
    return order[:n]


def _features(values: Floats, rng: Rng) -> np.ndarray:
    """Returns centred moments and ramps of the values, scaled by how much their means matter."""
    z = _standard(values[:, np.isfinite(values).all(0)]).astype(np.float32)
    projected = z @ rng.standard_normal((z.shape[1], min(z.shape[1], MOST_PRODUCTS)), np.float32)
    squares = (z**2 - 1) / np.maximum((z**2).std(0) / MOST_SQUARES_SPREAD, 1)
    groups = [2.5 * z, 1.5 * squares, _standard(projected**2) / 2]
    # With few quantities, swaps would pile the draws up at the ends of long ramps.
    pieces = np.clip(MOST_RAMPED // (2 * z.shape[1] + 1), 1, 5)
    places = np.linspace(0, len(LEVELS) - 1, (len(LEVELS) - 1) * pieces + 1)
    levels = np.interp(places, range(len(LEVELS)), LEVELS)
    knots = np.sort(z[:, :MOST_RAMPED], axis=0)[(levels * len(z)).astype(int)][:, None]
    ramps = ((z[:, :MOST_RAMPED] - knots[:-1]) / (np.diff(knots, axis=0) + 1e-9)).clip(0, 1)
    groups += [_standard(ramp) * 1.2 for ramp in ramps]
    return np.concatenate(groups, axis=1)


def _standard(values: np.ndarray) -> np.ndarray:
    values = np.subtract(values, values[0], dtype=np.result_type(values, np.float32))
    # Matrix products sum down a few long columns many times faster than `mean` and `std` do.
    weights = np.full(len(values), 1 / len(values), values.dtype)
    values -= weights @ values
    spread = np.sqrt(weights @ values**2)
    return values / np.where(spread > 0, spread, 1)
