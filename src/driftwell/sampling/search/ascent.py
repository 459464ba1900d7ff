"""Runs gradient ascent from many points at once, with the step sizes of Barzilai and Borwein."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.sampling.approximation.whitening import Whitening

MOST_STEPS = 40
# A point has arrived when its next step promises less than this gain in log density.
LEAST_GAIN = 0.05
# Each point's trust region starts with this radius, in standard deviations.
FIRST_RADIUS = 10.0


def ascend(
    target: LogDensity, start: Floats, whitening: Whitening
) -> tuple[ScoredPoints, np.ndarray]:
    """Moves each row of `start` uphill in whitened coordinates, and marks those that arrive."""
    x, heights, scores = map(np.array, target(start))
    rates, radii = np.ones(len(x)), np.full(len(x), FIRST_RADIUS)
    for _ in range(MOST_STEPS):
        gradient = whitening.whiten_score(scores)
        norm = np.linalg.norm(gradient, axis=1)
        if not (going := rates * norm**2 > 2 * LEAST_GAIN).any():
            break
        gradient, norm, rate, radius = (a[going] for a in (gradient, norm, rates, radii))
        length = np.minimum(rate * norm, radius)
        step = gradient * (length / norm)[:, None]
        trial = target(x[going] + whitening.colour(step))
        is_higher = trial.log_density > heights[going]
        change = gradient - whitening.whiten_score(trial.score)
        secant_rate = (step * change).sum(1) / ((change**2).sum(1) + 1e-300)
        rates[going] = np.where(is_higher, np.where(secant_rate > 0, secant_rate, 4 * rate), rate)
        radii[going] = np.where(is_higher, np.maximum(radius, 4 * length), length / 4)
        raised = np.flatnonzero(going)[is_higher]
        x[raised], heights[raised], scores[raised] = (part[is_higher] for part in trial)
    return ScoredPoints(x, heights, scores), ~going
