"""Picks a few of many draws, so that their averages and quantiles are those of all."""

import numpy as np

from driftwell.core.arrays import Floats, Rng

# Quantile functions are matched on ramps between these levels, which crowd towards the tails.
_LOWER_LEVELS = np.array([0.002, 0.012, 0.025, 0.042, 0.058, 0.09, 0.18, 0.36])
LEVELS = np.r_[_LOWER_LEVELS, 1 - _LOWER_LEVELS[::-1]]
# Each round compares so many kept draws with as many others, so its cost does not grow with n.
ROUNDS, SWAPS_IN_ROUND, CANDIDATES = 40, 12, 256
# Fewer are compared if they would hold more numbers than this, and so leave the cache.
MOST_ROUND_VALUES = 400_000
# A few hundred draws can match the quantiles of only so many columns, and so many cross moments.
MOST_RAMPED, MOST_PRODUCTS = 40, 16
# Squares that vary more than this count for less. No few draws hold the variance of a heavy tail,
# and chasing it would bend the quantiles. A Gaussian's vary by 1.4, and an exponential's by 2.8.
MOST_SQUARES_SPREAD = 4.0


def representatives(arrays: list[Floats], n: int, rng: Rng) -> np.ndarray:
    """Returns the indices of n rows that all arrays share. It improves a random choice by swaps.

    Quantiles are matched for the first columns of each array before the rest.
    """
    order = rng.permutation(count := len(arrays[0]))
    if count <= n:
        return np.resize(order, n)
    features = _features(arrays, rng)
    candidates = int(np.clip(MOST_ROUND_VALUES // features.shape[1], CANDIDATES // 4, CANDIDATES))
    excess = features[order[:n]].sum(0)
    for _ in range(ROUNDS):
        inside, outside = (
            first + rng.choice(size, min(size, candidates), replace=False)
            for first, size in ((0, n), (n, count - n))
        )
        old, new = features[order[inside]], features[order[outside]]
        costs = np.vecdot(old, old)[:, None] + np.vecdot(new, new) - 2 * (old @ new.T)
        for _ in range(SWAPS_IN_ROUND):
            changes = costs + 2 * (new @ excess - (old @ excess)[:, None])
            i, j = np.unravel_index(changes.argmin(), changes.shape)
            if changes[i, j] >= 0:
                break
            excess += new[j] - old[i]
            order[[inside[i], outside[j]]] = order[[outside[j], inside[i]]]
            costs[i], costs[:, j] = np.inf, np.inf
    return order[:n]


def _features(arrays: list[Floats], rng: Rng) -> np.ndarray:
    """Returns centred moments and ramps of the values, scaled by how much their means matter."""
    parts = list(map(_standard, arrays))
    z = np.concatenate(parts, axis=1)
    projected = z @ rng.standard_normal((z.shape[1], min(z.shape[1], MOST_PRODUCTS)), np.float32)
    squares = z**2 - z.any(0)
    spreads = np.sqrt(np.einsum("nd,nd->d", squares, squares) / len(z))
    squares *= 1.5 / np.maximum(spreads / MOST_SQUARES_SPREAD, 1)
    groups = [2.5 * z, squares, _standard(projected**2) / 2]
    ranks = np.concatenate([np.arange(part.shape[1]) for part in parts])
    ramped = z[:, np.argsort(ranks, kind="stable")[:MOST_RAMPED]]
    # With few quantities, swaps would pile the draws up at the ends of long ramps.
    pieces = np.clip(MOST_RAMPED // (2 * z.shape[1] + 1), 1, 5)
    places = np.linspace(0, len(LEVELS) - 1, (len(LEVELS) - 1) * pieces + 1)
    levels = np.interp(places, range(len(LEVELS)), LEVELS)
    knots = np.sort(ramped, axis=0)[(levels * len(z)).astype(int)][:, None]
    ramps = ((ramped - knots[:-1]) / (np.diff(knots, axis=0) + 1e-9)).clip(0, 1)
    groups += [_standard(ramp) * 1.2 for ramp in ramps]
    return np.concatenate(groups, axis=1)


def _standard(values: np.ndarray) -> np.ndarray:
    """Standardises columns into float32. One that is constant, or not finite, becomes zero."""
    values = np.subtract(values, values[0], dtype=np.result_type(values, np.float32))
    # Matrix products sum down a few long columns many times faster than `mean` and `std` do.
    values -= np.full(len(values), 1 / len(values), values.dtype) @ values
    spread = np.sqrt(np.einsum("nd,nd->d", values, values) / len(values))
    is_varied = (spread > 0) & np.isfinite(spread)
    return np.divide(values, spread, np.zeros(values.shape, np.float32), where=is_varied)
