"""Measures a window's error on pairs of paths that run back from the same point.

Each path gives log(q / p) at that point plus a noise of its own, so the product of a pair is free
of the noise. The error that a window inherits is read off at the paths' other ends, from a
regression that the window before left behind. There is one for each member of a pair.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng, slices
from driftwell.equations.start import Start
from driftwell.matching.density.hamiltonian import tail_weighted
from driftwell.matching.density.paths import BLOCK, run_back
from driftwell.matching.density.training import LARGEST_ERROR, WindowTask
from driftwell.matching.density.window import DensityWindow
from driftwell.matching.error.ratios import CONFIDENCE, HEAVIEST_PATH, divergence, paired_divergence
from driftwell.matching.error.residual_integral import ROUNDING, upper_limit
from driftwell.matching.error.reversal import SAFETY
from driftwell.solution.error import Error

# A window that adds this much error has gone astray, and is better trained afresh than further.
ASTRAY_DIVERGENCE = 0.3
# The regression's ridge, for features of unit variance.
RIDGE = 1e-3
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
        coefficients: two independent fits of 1 - p / q there, on the network's features.
        estimate, standard_error: the error there.
        path_divergence: an upper limit on how far this window's paths are from the SDE's.
        mass_variance: the noise that this window's normalisation adds to the log mass.
    """

    window: DensityWindow
    coefficients: Floats
    estimate: float
    standard_error: float
    path_divergence: float
    mass_variance: float

    @property
    def cautious_estimate(self) -> float:
        return self.estimate + self.standard_error

    @property
    def is_astray(self) -> bool:
        return not self.path_divergence < ASTRAY_DIVERGENCE

    def log_ratios(self, member: int, x: Floats) -> Floats:
        """Returns one fit's log(q / p). The fit is of p / q, so that its noise leaves no bias."""
        fitted = np.nan_to_num(_features(self.window, x) @ self.coefficients[member])
        return -np.log1p(-fitted.clip(-1, 0.9))


def checked(task: WindowTask, last: Check | None, n: int, threads: Executor, rng: Rng) -> Check:
    """Checks the task's window on n pairs."""
    equation, stepping, window, before, _, ends = task
    x, weights = tail_weighted(window, ends, n, rng)

    def follow(member: int, rows: slice, rng: Rng) -> tuple[Floats, Floats]:
        first, own = run_back(equation, stepping, window, float(window.end), x[rows], rng)
        with np.errstate(all="ignore"):
            own += window.host_log_density(0.0, first) - before(first)
            return own, last.log_ratios(member, first) if last else np.zeros(len(own))

    blocks = [(member, rows) for member in (0, 1) for rows in slices(n, BLOCK)]
    jobs = [threads.submit(follow, *block, *rng.spawn(1)) for block in blocks]
    own, inherited = np.stack([job.result() for job in jobs], 1).reshape(2, 2, n)
    own = np.nan_to_num(own, nan=LARGEST_ERROR).clip(-HEAVIEST_PATH, LARGEST_ERROR)
    log_masses = -np.log((weights * np.exp(-own - inherited)).mean(1, keepdims=True))
    gaps, log_mass = own + inherited - log_masses, log_masses.mean()

    features, responses = _features(window, x), -weights * np.expm1(-gaps)
    gram = (features * weights[:, None]).T @ features / n + RIDGE * np.diag(features.var(0) + 1e-9)
    coefficients = np.linalg.solve(gram, features.T @ responses.T / n).T
    disagreement = np.mean(weights * (features @ np.subtract(*coefficients)) ** 2)

    products = weights * paired_divergence(gaps)
    noise = np.sqrt(products.var() / n + disagreement**2 / 16 / SLOW_MODES)
    path_divergence = upper_limit((weights * divergence(own - log_mass)).mean(0))

    # Training has set the mass too, with less noise but with a bias that adds up over windows.
    variance = responses.mean(0).var() / n + 1e-30
    prior = TRAINING_NOISE * variance + USUAL_WINDOWS * (MASS_BIAS * path_divergence) ** 2
    gain = prior / (prior + variance)
    frame = window.frame.raised(0.0, -gain * log_mass)
    figures = max(products.mean(), noise / 2), noise, path_divergence, gain * variance
    return Check(window._replace(frame=frame), coefficients, *figures)


def mass_variances(checks: list[Check]) -> Floats:
    """Noise in the log mass adds up over the windows, and so does the bias from coarse paths."""
    bias = MASS_BIAS * np.cumsum([check.path_divergence for check in checks])
    return np.cumsum([check.mass_variance for check in checks]) + bias**2


def error_of(start: Start, checks: list[Check], mass_variances: Floats) -> Error:
    def from_start(errors: Floats) -> Floats:
        errors = errors + mass_variances / 2
        worst = np.maximum.accumulate(np.r_[errors[0], errors])
        # Distances between laws add up as square roots of KL divergences.
        return (np.sqrt(worst) + np.sqrt(start.error + ROUNDING)) ** 2

    times = np.r_[start.time, [check.window.end for check in checks]]
    estimates, standard_errors, divergences = np.array([check[2:5] for check in checks]).T
    # The worst of many noisy figures would overstate the error, so neighbours are averaged.
    estimates, standard_errors = smoothed(estimates), np.sqrt(smoothed(standard_errors**2) / 2)
    limits = from_start(estimates + CONFIDENCE * standard_errors)
    bounds = np.maximum(from_start(SAFETY * np.cumsum(divergences)), limits)
    return Error(times, bounds if start.is_bound else None, from_start(estimates), limits)


def smoothed(values: Floats) -> Floats:
    return np.convolve(np.pad(values, 1, "edge"), [0.25, 0.5, 0.25], "valid")


def _features(window: DensityWindow, x: Floats) -> Floats:
    z = window.to_z(1.0, x)
    return np.c_[window.network.hidden(1.0, z)[-1], z, np.ones(len(z))]
