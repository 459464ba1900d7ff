"""Measures a law's total mass afresh, since each window takes it over from the one before."""

from concurrent.futures import Executor

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats, Rng
from driftwell.matching.density.draws import Proposal
from driftwell.matching.density.trained_window import TrainedWindow
from driftwell.matching.error.ratios import CONFIDENCE

# The mass is measured at the end of so many windows, each on so many points.
MEASUREMENTS, POINTS = 8, 2**15
# With a smaller effective size, the weights understate their own noise.
LEAST_EFFECTIVE_SIZE = 500


def normalised(
    windows: list[TrainedWindow], variances: Floats, threads: Executor, rng: Rng
) -> tuple[list[TrainedWindow], Floats]:
    """Takes the variance of each window's last log mass, and returns those that remain too."""
    count = len(windows)
    measured = np.unique(np.ceil(np.linspace(0, count, MEASUREMENTS + 1)).astype(int))
    prior, corrections, shares = np.r_[0, variances], [0.0], [1.0]
    ends = [windows[index - 1] for index in measured[1:]]
    found = threads.map(_log_mass, ends, rng.spawn(len(ends)))
    for index, (log_mass, noise) in zip(measured[1:], found, strict=True):
        # A clear error in the mass shows a bias that the variance left out, as at a wall.
        doubt = max(prior[index], log_mass**2 - CONFIDENCE**2 * noise)
        gain = doubt / (doubt + noise)
        corrections.append(-gain * log_mass)
        shares.append(1 - gain)
    # Errors in the mass gather where the variance does.
    shifts = np.interp(prior, prior[measured], corrections)
    shifted = []
    for trained, first, last in zip(windows, shifts, shifts[1:], strict=False):
        frame = trained.window.frame.raised(first, last)
        shifted.append(trained._replace(window=trained.window._replace(frame=frame)))
    following = np.searchsorted(measured, np.arange(1, count + 1))
    return shifted, variances * np.array(shares)[following]


def _log_mass(trained: TrainedWindow, rng: Rng) -> tuple[float, float]:
    """Returns an estimate by importance sampling, with its variance."""
    window = trained.window
    proposal = Proposal(window.domain, window.to_x(1.0, trained.anchors))
    x, inside = proposal.draw(rng, POINTS)
    logs = window.host_log_density(1.0, x) - proposal(x)[0]
    squares = (special.softmax(logs) ** 2).sum()
    if not squares < 1 / LEAST_EFFECTIVE_SIZE:
        return 0.0, np.inf
    return special.logsumexp(logs) + np.log(inside / POINTS), squares - inside / POINTS
