"""Takes many points uphill at once, each by its own L-BFGS iteration."""

from collections import deque
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.log_density import LogDensity

MOST_STEPS, MEMORY = 40, 4
# A point has arrived when its next step promises less than this gain in log density.
ARRIVED = 0.05
FIRST_REACH = 10.0


class Cloud(NamedTuple):
    """Points, with the target's log density and score at them."""

    x: Floats
    log_density: Floats
    score: Floats

    @classmethod
    def at(cls, target: LogDensity, x: Floats) -> "Cloud":
        return cls(x, *target(x))

    def where(self, chosen: np.ndarray, other: "Cloud") -> "Cloud":
        """The other cloud's points where `chosen`, and these elsewhere."""
        return Cloud(
            *(np.where(chosen, new.T, old.T).T for new, old in zip(other, self, strict=True))
        )


class _Secant(NamedTuple):
    """A step of each point, and the fall of the slope along it. A weight of zero leaves it out."""

    step: Floats
    fall: Floats
    weight: Floats


def climbed(target: LogDensity, points: Floats, factor: Floats) -> Cloud:
    """The first guess is that every mode has the covariance `factor @ factor.T`."""
    cloud, secants = Cloud.at(target, points), deque[_Secant](maxlen=MEMORY)
    slope, scale = cloud.score @ factor, np.ones((len(points), 1))
    # The trust region of each point, in standard deviations.
    longest = np.full_like(scale, FIRST_REACH)
    for _ in range(MOST_STEPS):
        step = _newton_step(slope, scale, secants)
        if not (_dot(step, slope) > 2 * ARRIVED).any():
            break
        length = np.sqrt(_dot(step, step)) + 1e-300
        step = step * np.minimum(1, longest / length)
        length = np.minimum(length, longest)
        trial = Cloud.at(target, cloud.x + step @ factor.T)
        is_higher = (trial.log_density > cloud.log_density)[:, None]
        fall = slope - trial.score @ factor
        bend = _dot(step, fall)
        is_curved = is_higher & (bend > 0) & np.isfinite(bend)
        bend, fall = np.where(is_curved, bend, np.inf), np.where(is_curved, fall, 0)
        secants.append(_Secant(np.where(is_curved, step, 0), fall, 1 / bend))
        scale = np.where(
            is_curved, bend / (_dot(fall, fall) + 1e-300), np.where(is_higher, 4, 1) * scale
        )
        longest = np.where(is_higher, np.maximum(longest, 4 * length), length / 4)
        cloud = cloud.where(is_higher[:, 0], trial)
        slope = cloud.score @ factor
    return cloud


def _newton_step(slope: Floats, scale: Floats, secants: deque[_Secant]) -> Floats:
    """The slope times the inverse curvature, by the two-loop recursion (Nocedal, 1980)."""
    amounts = []
    for step, fall, weight in reversed(secants):
        amounts.append(weight * _dot(step, slope))
        slope = slope - amounts[-1] * fall
    result = scale * slope
    for step, fall, weight in secants:
        result += (amounts.pop() - weight * _dot(fall, result)) * step
    return result


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->i", a, b)[:, None]
