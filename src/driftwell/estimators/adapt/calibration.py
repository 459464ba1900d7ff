"""Fits an offset and a gain for each column, together with the target's class shares.

Given the shares, the offsets and gains follow from the columns' means and spreads. The shares are
those at which the source then agrees with the target in many bounded moments as well: Hansen's
generalised method of moments. It assumes no shape for a class, and its misfit tests the model.
"""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt.features import principal_axes, whitening
from driftwell.estimators.adapt.shares import Shares, simplex_least_squares
from driftwell.estimators.adapt.weights import class_means, effective_rows
from driftwell.particles.kernels import spreads
from driftwell.particles.moves import ColumnMove

# The moments are means of sigmoids, along discriminant directions, random ones and columns.
STEPS_A_CLASS, MOST_STEPS, RANDOM_STEPS, MOST_COLUMNS = 6, 180, 48, 30
# This share of their mean variance is added to their covariance, which is itself an estimate.
RIDGE = 0.1
# Chance keeps the mean squared misfit under this. Past it the model is wrong, the misfits are no
# longer independent, and each further unit divides the moments' weight by so much more.
CHANCE_MISFIT, DISTRUST = 1.5, 30
# Small offsets are likelier than large ones, with the weight of at most so many columns.
MOST_OFFSETS = 15
# The pull towards the source's shares is worth about this many rows a class.
PRIOR_ROWS = 0.5
# The cost has several minima, so Gauss-Newton runs from several starts.
MOST_STARTS, MOST_ITERATIONS, LONGEST_STEP = 7, 12, 0.25
# A rival minimum this close to the best one cannot be ruled out: a chi-squared at 95%.
RIVAL = 3.84
# On real tables, bounds by the curvature alone held 90% of the true shares and not 95%.
WIDENING = 1.3


class Calibration(NamedTuple):
    """The target's class `shares`, and how well the model fits.

    `misfit` is the mean square of the moments' differences, in standard errors.
    """

    shares: Shares
    misfit: float


class _Point(NamedTuple):
    """The cost at some shares, with the residuals and Jacobian of its local least squares."""

    cost: float
    shares: Floats
    misfit: float
    residuals: Floats
    jacobian: Floats


def fit_calibration(source: Floats, labels: np.ndarray, target: Floats, rng: Rng) -> Calibration:
    """Finds the shares in which the source, with its columns rescaled, is most like the target."""
    own = np.bincount(labels) / len(labels)
    if not (varied := (np.ptp(source, axis=0) > 0) & (np.ptp(target, axis=0) > 0)).any():
        return Calibration(Shares.around(own, 1.0), 0.0)
    moments = _Moments(source[:, varied], labels, target[:, varied], rng)
    starts, corners = [own], np.eye(len(own))[np.argsort(-own)]
    if len(own) > 1:
        starts += [own / 4 + 3 * corner / 4 for corner in corners]
    if len(own) > 2:
        starts += [(rest := own * (1 - 0.9 * corner)) / rest.sum() for corner in corners]
    # Among many classes, none is likely to dominate.
    starts = starts[: MOST_STARTS if len(own) <= 2 * MOST_STARTS else 1]
    minima = sorted((_descended(moments, start) for start in starts), key=lambda point: point.cost)
    best, *rivals = (_shares(point) for point in minima if point.cost < minima[0].cost + RIVAL)
    return Calibration(best.spanning(*rivals), minima[0].misfit)


def column_move(source: Floats, weights: Floats, target: Floats, masses: Floats) -> ColumnMove:
    """Matches the weighted means, and the spreads unless they differ only as chance would."""
    mean, spread, noise = _margins(source, weights)
    end, wanted, other = _margins(target, masses)
    varied = (spread > 0) & (wanted > 0)
    logs = np.log(wanted[varied] / spread[varied])
    squares, gains = logs**2 / (noise + other)[varied], np.ones(len(mean))
    # By Schwarz's criterion, once for all the columns and once for each.
    if (is_clear := squares > np.log(len(target) * len(mean))).any():
        gains[varied] = np.exp(logs * (is_clear | (np.median(squares) > 1)))
    return ColumnMove(gains, end - gains * mean)


class _Moments:
    """Compares the moments of the standardised target with those of the source's classes."""

    def __init__(self, source: Floats, labels: np.ndarray, target: Floats, rng: Rng) -> None:
        z, other = ((x - x.mean(0)) / spreads(x) for x in (source, target))
        # The passes over the target take most of the time.
        self.target = other.astype(np.float32)
        self.own = np.bincount(labels) / len(z)
        self.means, self.squares = class_means(z, labels), class_means(z**2, labels)
        self.slopes, self.levels = _sigmoids(z, labels, self.means, rng)
        values, chance = np.tanh(z @ self.slopes + self.levels), 1 / len(z) + 1 / len(target)
        self.values, self.variance = class_means(values, labels), values.var(0).sum()
        self.whitening = np.linalg.inv(np.linalg.cholesky(_covariance(values, z) * chance))
        units = spreads(source, target)
        self.gap = (target.mean(0) - source.mean(0)) / units
        self.pulls, self.least_gap = self.means * spreads(source) / units, 2 * len(units) * chance

    def at(self, shares: Floats) -> _Point:
        mean = shares @ self.means
        spread = np.sqrt(np.maximum(shares @ self.squares - mean**2, 1e-4))
        levels = mean @ self.slopes + self.levels
        values = self.target @ (spread[:, None] * self.slopes).astype(np.float32)
        values = np.tanh(values + levels.astype(np.float32))
        rises = (1 - values**2) / len(values)
        by_spread = (self.squares - 2 * self.means * mean) / (2 * spread)
        slopes = by_spread @ (self.target.T @ rises * self.slopes) - self.values
        slopes += self.means @ self.slopes * rises.sum(0)
        # Sigmoids that hardly vary agree trivially, so the noise is rescaled by what does vary.
        found = values.mean(0)
        variance = len(found) - rises.sum() - found @ found
        whitening = self.whitening * np.sqrt(self.variance / max(variance, 1e-6))
        misses = whitening @ (found - shares @ self.values)
        misfit = float((misses**2).mean())
        doubt = 1 + DISTRUST * max(0, misfit / CHANCE_MISFIT - 1)
        cost = len(misses) * (min(misfit, CHANCE_MISFIT) + CHANCE_MISFIT * np.log(doubt) / DISTRUST)
        # The offsets' prior has no scale of its own, and the shares' is a Hellinger distance.
        offsets, count = self.gap - shares @ self.pulls, min(len(mean), MOST_OFFSETS)
        size, rows = self.least_gap + offsets @ offsets, np.sqrt(PRIOR_ROWS * len(shares))
        roots = np.sqrt(shares + 0.01)
        drift = 2 * rows * (roots - np.sqrt(self.own + 0.01))
        trust, pull = doubt**-0.5, np.sqrt(count / size)
        return _Point(
            cost + count * np.log(size) + drift @ drift,
            shares,
            misfit,
            np.r_[trust * misses, pull * offsets, drift],
            np.r_[trust * whitening @ slopes.T, -pull * self.pulls.T, np.diag(rows / roots)],
        )


def _sigmoids(z: Floats, labels: np.ndarray, means: Floats, rng: Rng) -> tuple[Floats, Floats]:
    """Returns slopes (d, f) and levels (f,) of sigmoids that rise at the source's quantiles."""
    axes = principal_axes(z)
    matrix = whitening(z - means[labels], axes, 0.05 + axes.shape[1] / len(z))
    # One class has no discriminant, and two have the same one.
    count, steps = (len(means), STEPS_A_CLASS) if len(means) > 2 else (len(means) - 1, 12)
    telling = np.repeat(matrix @ (means[:count] @ matrix).T, steps, axis=1)[:, :MOST_STEPS]
    random = matrix @ rng.standard_normal((matrix.shape[1], min(RANDOM_STEPS, len(z) // 4 + 1)))
    columns = np.arange(z.shape[1])[:, None] == np.arange(2 * min(z.shape[1], MOST_COLUMNS)) // 2
    slopes, levels = [], []
    for directions, steepness, period in (telling, 3, steps), (random, 1.5, steps), (columns, 2, 2):
        slopes.append(steepness * directions / spreads(z @ directions))
        places = np.arange(directions.shape[1])
        ranks = ((places % period + 0.5) / period * len(z)).astype(int)
        levels.append(-np.sort(z @ slopes[-1], axis=0)[ranks, places])
    return np.hstack(slopes), np.hstack(levels)


def _covariance(values: Floats, z: Floats) -> Floats:
    """Estimates the covariance of the moments once the means and spreads have been matched."""
    rest, matched = values - values.mean(0), np.c_[z, z**2 - 1]
    if matched.shape[1] < min(len(z) / 2, 1_000):
        gram = matched.T @ matched + 1e-3 * len(z) * np.eye(matched.shape[1])
        pulls = np.linalg.solve(gram, matched.T)
        leverages = (matched * pulls.T).sum(1, keepdims=True).clip(0, 0.9)
        rest = (rest - matched @ (pulls @ rest)) / np.sqrt(1 - leverages)
    cov, count = rest.T @ rest / len(z), values.shape[1]
    return cov + (RIDGE * cov.trace() / count * (1 + 10 * count / len(z)) + 1e-9) * np.eye(count)


def _descended(moments: _Moments, shares: Floats) -> _Point:
    best, step = moments.at(shares), None
    for _ in range(MOST_ITERATIONS):
        if step is None:
            wanted = best.jacobian @ best.shares - best.residuals
            step = simplex_least_squares(best.jacobian, wanted) - best.shares
            step *= LONGEST_STEP / max(LONGEST_STEP, np.abs(step).max())
        if np.abs(step).max() < 2e-3:
            break
        tried = moments.at(best.shares + step)
        best, step = (tried, None) if tried.cost < best.cost - 0.02 else (best, step / 3)
    return best


def _shares(point: _Point) -> Shares:
    """Bounds the shares at a minimum by the cost's curvature."""
    level = np.eye(len(point.shares)) - 1 / len(point.shares)
    along = point.jacobian @ level
    cov = level @ np.linalg.inv(along.T @ along + np.eye(len(level)) - level)
    return Shares.around(point.shares, WIDENING * np.sqrt(np.abs(np.diag(cov))))


def _margins(x: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns each column's mean and spread, and the sampling variance of its log spread."""
    weights, first = weights / weights.sum(), x[weights.argmax()]
    mean = first + weights @ (x - first)
    variance = weights @ (squares := (x - mean) ** 2)
    kurtosis = weights @ (squares / np.where(variance > 0, variance, 1)) ** 2
    return mean, np.sqrt(variance), np.maximum(kurtosis - 1, 0.5) / (4 * effective_rows(weights))
