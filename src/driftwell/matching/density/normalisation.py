"""Measures a law's total mass afresh, since each window takes it over from the one before."""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.matching.density.trained_window import TrainedWindow
from driftwell.matching.error.ratios import CONFIDENCE

# The mass is measured at the end of so many windows.
MEASUREMENTS = 8
# Each takes this many points for each round of the sweep's training, within limits.
POINTS_PER_ROUND, LEAST_POINTS, MOST_POINTS = 96, 2**13, 2**17
# With a smaller effective size, the weights understate their own noise.
LEAST_EFFECTIVE_SIZE = 500


def normalised(
    windows: list[TrainedWindow], variances: Floats, threads: Executor, rng: Rng
) -> tuple[list[TrainedWindow], Floats]:
    """Takes the variance of each window's last log mass, and returns those that remain too."""
    measured = np.unique(
        np.ceil(np.linspace(0, len(windows), MEASUREMENTS + 1)[1:]).astype(int) - 1
    )
    rounds = sum(each.record.rounds for each in windows)
    n = int(np.clip(POINTS_PER_ROUND * rounds, LEAST_POINTS, MOST_POINTS))
    found = threads.map(
        partial(_log_mass, n), [windows[k] for k in measured], rng.spawn(len(measured))
    )
    errors, variances = _posterior(variances, measured, *np.transpose(list(found)))
    shifted = []
    for trained, first, last in zip(windows, np.r_[0, -errors], -errors, strict=False):
        frame = trained.window.frame.raised(first, last)
        shifted.append(trained._replace(window=trained.window._replace(frame=frame)))
    return shifted, variances


def _posterior(
    variances: Floats, measured: Array, log_masses: Floats, noises: Floats
) -> tuple[Floats, Floats]:
    """Returns the mean and variance of each window's log mass, which makes a random walk."""
    # A clear error in the mass shows a bias that the variances left out, as at a wall.
    surprise = (log_masses**2 - CONFIDENCE**2 * noises) / variances[measured]
    variances = variances * max(1, surprise.max())
    covariances = np.minimum.outer(variances[measured], variances)
    gains = np.linalg.solve(covariances[:, measured] + np.diag(noises), covariances)
    return log_masses @ gains, variances - (gains * covariances).sum(0)


def _log_mass(n: int, trained: TrainedWindow, rng: Rng) -> tuple[float, float]:
    """Returns an estimate by importance sampling on n points, with its variance."""
    log_density = partial(trained.window.host_log_density, 1.0)
    log_mass, noise = trained.proposal(1.0).log_mass(log_density, n, rng)
    return (log_mass, noise) if noise + 1 / n < 1 / LEAST_EFFECTIVE_SIZE else (0.0, 1e10)
