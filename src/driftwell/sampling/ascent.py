"""Runs gradient ascent from many points at once, with the step sizes of Barzilai and Borwein."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.log_density import LogDensity, ScoredPoints

MOST_STEPS = 40
# A point has arrived when its next step promises less than this gain in log density.
LEAST_GAIN = 0.05
# Each point's trust region starts with this radius, in standard deviations.
FIRST_RADIUS = 10.0


def ascend(target: LogDensity, start: Floats, factor: Floats) -> ScoredPoints:
    """Moves each row of `start` uphill, with `factor @ factor.T` as the preconditioner."""
    points, rate, radius = target(start), np.ones(len(start)), np.full(len(start), FIRST_RADIUS)
    for _ in range(MOST_STEPS):
        gradient = points.score @ factor
        norm = np.linalg.norm(gradient, axis=1) + 1e-300
        if not (rate * norm**2 > 2 * LEAST_GAIN).any():
            break
        length = np.minimum(rate * norm, radius)
        step = gradient * (length / norm)[:, None]
        trial = target(points.x + step @ factor.T)
        is_higher = trial.log_density > points.log_density
        change = gradient - trial.score @ factor
        secant_rate = (step * change).sum(1) / ((change**2).sum(1) + 1e-300)
        rate = np.where(is_higher, np.where(secant_rate > 0, secant_rate, 4 * rate), rate)
        radius = np.where(is_higher, np.maximum(radius, 4 * length), length / 4)
        points = points.replaced(is_higher, trial)
    return points
