"""Carries points along a grid's velocity."""

from collections.abc import Callable

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.runge_kutta import classic_step
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.queries.draws import Cells

# A quantile table cuts the space between two nodes into so many parts.
PARTS = 64
# A step's error, in widths of the law, is held to this for all points but the worst hundredth.
STEP_ERROR = 1e-5
# No step is shorter than this share of a stretch, since a point's velocity may jump.
SHORTEST = 1e-3


def log_odds(axis: Axis, values: Floats) -> tuple[Floats, Floats]:
    """Tabulates places, and the log odds of lying below them. On a line the flow keeps those."""
    cells = Cells(axis, PARTS)
    element, basis = axis.basis(cells.edges)
    heights = (values[axis.index[element]] * basis).sum(1).clip(1e-200)
    masses = cells.masses * (heights[1:] + heights[:-1]) / 2
    below, above = np.cumsum(np.r_[1e-300, masses]), np.cumsum(np.r_[1e-300, masses[::-1]])[::-1]
    return cells.edges, np.log(below) - np.log(above)


def followed(
    velocity: Callable[[float, Floats], Floats], x: Floats, start: float, end: float, width: Floats
) -> Floats:
    """Takes Runge-Kutta steps. The slope at each one's end shows its error, and begins the next."""
    done, share, slope = 0.0, 0.25, velocity(start, x)
    while done < 1:
        share = min(max(share, SHORTEST), 1 - done)
        t, dt = start + done * (end - start), share * (end - start)
        moved, last = classic_step(velocity, t, dt, x, slope)
        following = velocity(t + dt, moved)
        misses = np.abs(dt * (following - last) / width).max(1) / 6
        excess = np.quantile(misses, 0.99) / STEP_ERROR + 1e-9
        if excess <= 1 or share <= SHORTEST:
            x, slope, done = moved, following, 1.0 if share == 1 - done else done + share
        share *= np.clip(0.8 * excess**-0.25, 0.2, 4)
    return x
