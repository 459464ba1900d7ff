"""Finds the parameters along which the likelihood is far flatter than a standard error says."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.search.climb import Climb

# One standard error away, the profile likelihood should have fallen by a half. A far greater fall
# along a straight line may come from a ridge that bends, so the others are then fitted again.
LEAST_FALL, SUSPECT_FALL = 0.1, 2.0
PROFILE_STEPS = 8


def flat_parameters(climb: Climb) -> np.ndarray:
    """A parameter also counts as flat if its bounds are narrower than its error."""
    information, vector = climb.information, climb.here.vector
    is_flat = np.zeros(len(vector), bool)
    for j in np.flatnonzero(information.is_free & ~information.is_lost).tolist():
        step, (low, high) = information.covariance[j] / information.errors[j], climb.bounds[:, j]
        falls = [_fall(climb, j, own) for own in (step, -step) if low < vector[j] + own[j] < high]
        is_flat[j] = min(falls, default=0) < LEAST_FALL
    return is_flat


def _fall(climb: Climb, j: int, step: Floats) -> float:
    here = climb.here
    straight = here.vector + step
    is_inside = (climb.bounds[0] < straight) & (straight < climb.bounds[1])
    vector = np.where(is_inside, straight, climb.moved(here.vector, step))
    fall = here.value - climb.value(vector)
    if not SUSPECT_FALL < fall < np.inf:
        return fall
    bounds = np.where(np.arange(len(vector)) == j, vector, climb.bounds)
    profile = climb.within(bounds)
    profile.begin(vector, here.steps)
    profile.run(PROFILE_STEPS)
    return here.value - profile.here.value
