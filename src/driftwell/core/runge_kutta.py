"""The classic Runge-Kutta step, on the host."""

from collections.abc import Callable

import numpy as np

from driftwell.core.arrays import Floats


def classic_step(
    velocity: Callable[[float, Floats], Floats], t: float, dt: float, x: Floats, slope: Floats
) -> tuple[Floats, Floats]:
    """Takes the velocity at the step's start, and returns the new points and the last stage's."""
    slopes = [slope]
    for share in (0.5, 0.5, 1.0):
        slopes.append(velocity(t + share * dt, x + share * dt * slopes[-1]))
    return x + dt * np.average(slopes, axis=0, weights=[1, 2, 2, 1]), slopes[-1]
