"""Measures a window's error on pairs of paths that run back from the same point.

Each path gives log(q / p) at that point plus a noise of its own, so the product of a pair is free
of the noise. The error that a window inherits is read off at the paths' other ends, from a
regression that the window before left behind. There is one for each member of a pair.
"""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import optimize, special

from driftwell.core.arrays import Floats, Rng, slices, take
from driftwell.distributions.population import Population
from driftwell.equations.start import Start, combined
from driftwell.matching.density.paths import BLOCK, followed
from driftwell.matching.density.tails import tail_weighted
from driftwell.matching.density.training import WindowTask
from driftwell.matching.density.window import DensityWindow
from driftwell.matching.error.ratios import (
    CONFIDENCE,
    HEAVIEST_PATH,
    LARGEST_ERROR,
    divergence,
    paired_divergence,
)
from driftwell.matching.error.residual_integral import ROUNDING, upper_limit
from driftwell.matching.error.reversal import SAFETY
from driftwell.solution.error import Error

# A window that adds this much error is astray, and is better shortened than trained further.
ASTRAY_DIVERGENCE, MOST_PATH_DIVERGENCE = 0.3, 1.0
# The regression's ridge, for features of unit variance.
RIDGE = 1e-3
# The regression takes at most this many of the last layer's units.
MOST_UNITS = 64
# With fewer pairs for each of its features, a regression would amplify the error that it passes on.
PAIRS_PER_FEATURE = 4
# A regression's noise gathers in about this many slow modes.
SLOW_MODES = 4
# Coarse paths bias the log mass by up to this share of their divergence from the SDE's.
MASS_BIAS = 0.15
# Training's noise in the log mass is this share of a check's, and a solve has so many windows.
TRAINING_NOISE, USUAL_WINDOWS = 0.3, 25


class Check(NamedTuple):
    """What the pairs of paths show at a window's end. Errors are KL divergences, in nats.

    Attributes:
        window: the window, normalised.
        draws: points of its law at the end.
        coefficients: two independent fits of 1 - p / q there, on the network's features.
        unexplained: the part of the error that those fits miss.
        estimate, standard_error: the error there.
        start_excess: how much larger the error is at the start, where the density jumps a little.
        path_divergence: an upper limit on how far this window's paths are from the SDE's.
        mass_variance: the noise that this window's normalisation adds to the log mass.
    """

    window: DensityWindow
    draws: Population
    coefficients: Floats
    unexplained: float
    estimate: float
    standard_error: float
    start_excess: float
    path_divergence: float
    mass_variance: float

    @property
    def cautious_estimate(self) -> float:
        return self.estimate + self.start_excess + self.standard_error

    def is_astray(self, checks: list[Check]) -> bool:
        """Tells whether this window added a large error, and far more than the one before it."""
        usual = checks[-1].path_divergence if checks else 0
        return not self.path_divergence < np.clip(
            2 * usual, ASTRAY_DIVERGENCE, MOST_PATH_DIVERGENCE
        )

    def log_ratios(self, member: int, x: Floats) -> Floats:
        """Returns one fit's log(q / p). The fit is of p / q, so that its noise leaves no bias."""
        fitted = np.nan_to_num(_features(self.window, x) @ self.coefficients[member])
        return -np.log1p(-fitted.clip(-1, 0.9))


def least_pairs(window: DensityWindow) -> int:
    return PAIRS_PER_FEATURE * (MOST_UNITS + window.network.input_size)


def checked(task: WindowTask, last: Check | None, n: int, threads: Executor, rng: Rng) -> Check:
    """Checks the task's window on n pairs."""
    equation, stepping, window, before, starts, ends, _ = task
    assert before is not None
    x, weights = draws = tail_weighted(window, ends, n, rng)
    earlier = last.draws if last else starts
    earlier = take(earlier, np.arange(BLOCK * -(-n // (2 * BLOCK))) % len(earlier.x))
    span = window.start, window.end
    resident = jax.device_put((equation, stepping, window))
    follow = partial(followed, resident[0], resident[1], resident[2])

    def gaps_at(first: Floats) -> Floats:
        return window.host_log_density(0.0, first) - before(first)

    def backward(member: int, rows: slice, rng: Rng) -> tuple[Floats, Floats]:
        first, own = follow(span[::-1], x[rows], rng)
        return own + gaps_at(first), last.log_ratios(member, first) if last else np.zeros(len(own))

    def forward(rows: slice, rng: Rng) -> Floats:
        return follow(span, earlier.x[rows], rng)[1] + jumps[rows]

    with np.errstate(all="ignore"):
        jumps = gaps_at(earlier.x)
        blocks, halves = slices(n, BLOCK), slices(len(earlier.x), BLOCK)
        jobs = [threads.submit(backward, k, rows, *rng.spawn(1)) for k in (0, 1) for rows in blocks]
        onward = np.concatenate(list(threads.map(forward, halves, rng.spawn(len(halves)))))
    own, inherited = np.stack([job.result() for job in jobs], 1).reshape(2, 2, n)
    log_mass, variance = _log_mass(onward, earlier.weights, own, weights)
    own = np.nan_to_num(own, nan=LARGEST_ERROR).clip(-HEAVIEST_PATH, LARGEST_ERROR)
    gaps = own + inherited + np.log((weights * np.exp(-own - inherited)).mean(1, keepdims=True))

    features, responses = _features(window, x), -weights * np.expm1(-gaps)
    gram = (features * weights[:, None]).T @ features / n + RIDGE * np.diag(features.var(0) + 1e-9)
    coefficients = np.linalg.solve(gram, features.T @ responses.T / n).T
    fits = coefficients @ features.T
    disagreement = np.mean(weights * np.subtract(*fits) ** 2)

    products = weights * paired_divergence(gaps)
    noise = np.sqrt(products.var() / n + disagreement**2 / 16 / SLOW_MODES)
    path_divergence = upper_limit((weights * divergence(own - log_mass)).mean(0))

    # Training has set the mass too, with less noise but with a bias that adds up over windows.
    prior = TRAINING_NOISE * variance + USUAL_WINDOWS * (MASS_BIAS * path_divergence) ** 2
    gain = prior / (prior + variance)
    frame = window.frame.raised(0.0, -gain * log_mass)
    # If the paths are far from the SDE's, their weights collapse, and the products miss the error.
    estimate = max(products.mean(), noise / 2, path_divergence - MOST_PATH_DIVERGENCE)
    if last:
        estimate += _persistence(own - log_mass, weights) * last.unexplained
    unexplained = max(0.0, estimate - np.mean(weights * fits.prod(0)) / 2)
    growth = max(0.0, estimate - (last.estimate if last else 0))
    start_excess = max(0.0, _jump_divergence(jumps, earlier.weights) - growth)
    figures = unexplained, estimate, noise, start_excess, path_divergence, gain * variance
    return Check(window._replace(frame=frame), draws, coefficients, *figures)


def _jump_divergence(log_ratios: Floats, weights: Floats) -> float:
    """Returns KL(new law, old law), from their log ratios at weighted draws of the old one."""
    log_ratios = np.nan_to_num(log_ratios).clip(-LARGEST_ERROR, HEAVIEST_PATH)
    return np.average(np.exp(log_ratios) * divergence(log_ratios), weights=weights)


def _persistence(gaps: Floats, weights: Floats) -> float:
    """Returns the share of a network's misfit that lasts through a window, from pairs (2, n).

    If errors decay by exp(-k) in a window, a share (1 - exp(-k)) / k of those that arise in it
    reach its end. The square of that share is close to exp(-k).
    """
    arising = weights @ divergence(gaps).mean(0) + 1e-300
    return max(0.0, weights @ paired_divergence(gaps) / arising) ** 2


def _log_mass(
    forward: Floats, forward_weights: Floats, backward: Floats, weights: Floats
) -> tuple[float, float]:
    """Returns the change in the log mass, by Bennett's acceptance ratio, and its variance.

    It takes A on forward paths and on pairs of backward ones. A mean of exp(-A) over the latter
    alone would seldom meet its largest values, and lose some mass in each window.
    """
    forward = np.nan_to_num(forward, nan=-LARGEST_ERROR).clip(-LARGEST_ERROR, LARGEST_ERROR)
    backward = np.nan_to_num(backward, nan=LARGEST_ERROR).clip(-LARGEST_ERROR, LARGEST_ERROR)
    shares = [each / each.sum() for each in (forward_weights, weights)]

    def chances(level: float) -> list[Floats]:
        return [special.expit(forward - level), special.expit(level - backward).mean(0)]

    def imbalance(level: float) -> float:
        return np.subtract(*map(np.dot, shares, chances(level), strict=True))

    level = optimize.brentq(imbalance, -2 * LARGEST_ERROR, 2 * LARGEST_ERROR)
    share, chance = np.concatenate(shares), np.concatenate(chances(level))
    noise = np.linalg.norm(share * (chance - share @ chance / 2))
    return level, (noise / (share @ (chance * (1 - chance)))) ** 2 + 1e-30


def mass_variances(checks: list[Check]) -> Floats:
    """Noise in the log mass adds up over the windows, and so does the bias from coarse paths."""
    bias = MASS_BIAS * np.cumsum([check.path_divergence for check in checks])
    return np.cumsum([check.mass_variance for check in checks]) + bias**2


def error_of(start: Start, checks: list[Check], mass_variances: Floats) -> Error:
    def from_start(errors: Floats) -> Floats:
        errors = errors + mass_variances / 2
        worst = np.maximum.accumulate(np.r_[errors[0], errors])
        return combined(worst, start.error + ROUNDING)

    times = np.r_[start.time, [check.window.end for check in checks]]
    estimates, standard_errors = _averaged(checks)
    divergences = [check.path_divergence for check in checks]
    limits = from_start(estimates + CONFIDENCE * standard_errors)
    bounds = np.maximum(from_start(SAFETY * np.cumsum(divergences)), limits)
    return Error(times, bounds if start.is_bound else None, from_start(estimates), limits)


def window_limits(checks: list[Check]) -> Floats:
    """Returns an upper limit on each window's error, which a worse neighbour does not raise."""
    estimates, standard_errors = _averaged(checks)
    own = np.minimum(estimates, [check.estimate + check.start_excess for check in checks])
    return own + CONFIDENCE * standard_errors


def _averaged(checks: list[Check]) -> tuple[Floats, Floats]:
    """The worst of many noisy figures would overstate the error, so neighbours are averaged."""
    estimates, standard_errors = np.transpose([(c.estimate, c.standard_error) for c in checks])
    excesses = [check.start_excess for check in checks]
    return smoothed(estimates) + excesses, np.sqrt(smoothed(standard_errors**2) / 2)


def smoothed(values: Floats) -> Floats:
    return np.convolve(np.pad(values, 1, "edge"), [0.25, 0.5, 0.25], "valid")


def _features(window: DensityWindow, x: Floats) -> Floats:
    inputs = window.inputs(1.0, x)
    return np.c_[window.network.hidden(1.0, inputs)[-1][:, -MOST_UNITS:], inputs, np.ones(len(x))]
