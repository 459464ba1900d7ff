"""Fits affine and quantile maps, which carry mass further than a kernel's field can see."""

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.kernels import spreads
from driftwell.particles.moves import AffineMove, SlicedMove
from driftwell.particles.two_sample import anderson_darling, compare_samples, correlations_differ

# Chance exceeds this Anderson-Darling statistic along one direction in ten thousand.
SIGNIFICANT = 8.0
# These bound the work of one sliced move, whatever the dimension and the number of rows.
CANDIDATES_OF_A_KIND, MOST_DIRECTIONS, MOST_KNOTS = 48, 8, 512
# The iteration converges cubically once it is near.
POWER_STEPS = 12


def affine_move(q: Floats, p: Floats) -> AffineMove:
    """Matches the means and spreads, and then the correlations as far as they truly differ."""
    own, target = spreads(q), spreads(p)
    stretch = np.where(np.ptp(p, axis=0) > 0, np.where(np.ptp(q, axis=0) > 0, target, own), 0) / own
    dim, varied = len(own), (np.ptp(q, axis=0) > 0) & (np.ptp(p, axis=0) > 0)
    matrix = np.eye(dim)
    if varied.sum() > 1 and min(len(q), len(p)) > 2 * dim:
        first, second = (np.corrcoef(x.T[varied]) + 1e-9 * np.eye(varied.sum()) for x in (q, p))
        gains, axes = np.linalg.eigh(gaussian_map(first, second))
        # Sampling noise alone spreads the log gains up to the edge of Marchenko and Pastur's law.
        chance = 1.2 * np.sqrt(dim / len(q) + dim / len(p))
        gains = np.where(np.abs(np.log(np.abs(gains))) > chance, gains, 1.0)
        matrix[np.ix_(varied, varied)] = (axes * gains) @ axes.T
    shift = p[0] + (p - p[0]).mean(0)
    return AffineMove(q[0] + (q - q[0]).mean(0), matrix / own[:, None] * own * stretch, shift)


def gaussian_map(own: Floats, wanted: Floats) -> Floats:
    """Returns the symmetric matrix that takes one covariance to another with the least movement."""
    root = _power(own, 0.5)
    inverse = np.linalg.inv(root)
    return inverse @ _power(root @ wanted @ root, 0.5) @ inverse


def differ(q: Floats, p: Floats, rng: Rng) -> bool:
    """Tells whether two sets, in random order, differ in means, correlations, slices or cells."""
    units = spreads(q, p)
    q, p = (q - p[0]) / units, (p - p[0]) / units
    # This sees a constant column, which no direction does, and many small shifts together.
    squares = (q.mean(0) - p.mean(0)) ** 2 / (q.var(0) / len(q) + p.var(0) / len(p) + 1e-200)
    return bool(
        squares.mean() > SIGNIFICANT
        or correlations_differ(q, p, rng)
        or (_statistics(q, p, rng)[1] > SIGNIFICANT).any()
        or not compare_samples(q, p, REVERSE_KL).are_alike
    )


def sliced_move(q: Floats, p: Floats, rng: Rng) -> SlicedMove | None:
    """Matches the quantiles along the directions in which the two sets differ most, if any do."""
    candidates, statistics = _statistics(q, p, rng)
    chosen: list[Floats] = []
    for index in np.argsort(-statistics)[: (statistics > SIGNIFICANT).sum()]:
        rest = candidates[index] - sum(u * (u @ candidates[index]) for u in chosen)
        if rest @ rest > 0.9 and len(chosen) < MOST_DIRECTIONS:
            chosen.append(rest / np.linalg.norm(rest))
    return quantile_move(np.array(chosen), q, p) if chosen else None


def quantile_move(directions: Floats, q: Floats, p: Floats) -> SlicedMove:
    """Matches the quantiles of q to those of p along each of the orthonormal directions."""
    fewer = min(len(q), len(p))
    # Levels crowd towards the ends, where quantiles change fastest.
    levels = np.sin(np.linspace(0, np.pi / 2, min(fewer // 10 + 4, MOST_KNOTS))) ** 2
    levels = levels.clip(1 / fewer, 1 - 1 / fewer)
    return SlicedMove(
        directions, *(np.quantile(directions @ x.T, levels, axis=1).T for x in (q, p))
    )


def _statistics(q: Floats, p: Floats, rng: Rng) -> tuple[Floats, Floats]:
    """Returns directions (k, d), and the Anderson-Darling statistic of the sets along each."""
    unfitted, fitted = _candidates(q[::2], p[::2], rng)
    # Directions that were fitted to some rows would find chance differences in those.
    tests = (unfitted, q, p), (fitted, q[1::2], p[1::2])
    found = [anderson_darling(u @ a.T, u @ b.T) for u, a, b in tests]
    return np.r_[unfitted, fitted], np.concatenate(found)


def _candidates(q: Floats, p: Floats, rng: Rng) -> tuple[Floats, Floats]:
    """Returns unit rows: axes and random ones, then those from second and fourth moments."""
    varied = (np.ptp(q, axis=0) > 0) & (np.ptp(p, axis=0) > 0)
    columns = np.eye(len(varied))[varied]
    unfitted, fitted = [rng.permutation(columns)[: 4 * CANDIDATES_OF_A_KIND]], [columns[:0]]
    if varied.sum() > 1:
        q, p = q[:, varied] - p[:, varied].mean(0), p[:, varied] - p[:, varied].mean(0)
        fourth = [(x.T * (x * x).sum(1)) @ x / len(x) for x in (q, p)]
        for matrix in (p.T @ p, fourth[0] - fourth[1]):
            sizes, axes = np.linalg.eigh(matrix)
            found = axes.T[np.argsort(-np.abs(sizes))[:CANDIDATES_OF_A_KIND]]
            fitted.append(found @ columns)
        fitted.append(_sharpened(found[:MOST_DIRECTIONS], q, p) @ columns)
        random = rng.standard_normal((CANDIDATES_OF_A_KIND, varied.sum()))
        unfitted.append(random / np.linalg.norm(random, axis=1, keepdims=True) @ columns)
    return np.concatenate(unfitted), np.concatenate(fitted)


def _sharpened(directions: Floats, q: Floats, p: Floats) -> Floats:
    """Turns each direction towards the largest gap in fourth cumulants, by power iteration."""

    def slope(x: Floats) -> Floats:
        squares = (along := directions @ x.T) ** 2
        return (squares - 3 * squares.mean(1, keepdims=True)) * along @ x / len(x)

    for _ in range(POWER_STEPS):
        directions = 1e-12 * directions + slope(q) - slope(p)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions


def _power(matrix: Floats, exponent: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, 1e-18) ** exponent) @ axes.T
