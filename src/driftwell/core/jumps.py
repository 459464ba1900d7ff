"""Finds a jump in a function that gets differentiated, where autodiff would see no slope."""

from collections.abc import Callable

import numpy as np

from driftwell.core.arrays import Array, Floats

# The search cuts each segment into cells, and then the cells around the likeliest jump again.
SEGMENTS, CELLS, ZOOMS = 64, 32, 7
# A jump is one cell that changes this many times more than all the others together.
ABRUPT = 10.0
# Smaller jumps, as shares of how much the function varies and of its size, do no harm.
LEAST_JUMP, ROUNDING = 1e-2, 1e-6


def require_no_jump(name: str, function: Callable[[Floats], Array], x: Floats) -> None:
    if (place := find_jump(function, x)) is not None:
        raise ValueError(
            f"{name} must be continuous, and jumps at "
            f"{np.array2string(place, precision=3, threshold=8)}: smooth the step, with tanh for "
            "example, over a width that matters to your problem"
        )


def find_jump(function: Callable[[Floats], Array], x: Floats) -> Floats | None:
    """Returns the place of a jump on random segments between the points x (n, d), or None."""
    ends = x[np.random.default_rng(0).integers(len(x), size=(2, SEGMENTS))]
    rows, shares = np.arange(SEGMENTS), np.linspace(0, 1, CELLS + 1)[:, None]
    for zoom in range(ZOOMS):
        points = ends[0][:, None] + shares * (ends[1] - ends[0])[:, None]
        values = np.asarray(function(points.reshape(-1, x.shape[1])), float)
        values = np.nan_to_num(values, posinf=1e150, neginf=-1e150).reshape(SEGMENTS, CELLS + 1, -1)
        if not zoom:
            usual = np.median(values, (0, 1))
            spread = np.quantile(np.abs(values - usual), 0.9, (0, 1))
            least = LEAST_JUMP * spread + ROUNDING * np.abs(values).max((0, 1)) + 1e-300
        changes = np.diff(values, axis=1) / least
        # The likeliest jump is the cell whose change differs most from both of its neighbours'.
        beside = np.pad(changes, ((0, 0), (1, 1), (0, 0)), "reflect")
        excess = np.minimum(*(np.abs(changes - side) for side in (beside[:, 2:], beside[:, :-2])))
        cell, entry = np.divmod(excess.reshape(SEGMENTS, -1).argmax(1), values.shape[2])
        own, total = np.abs(changes[rows, cell, entry]), np.abs(changes[rows, :, entry]).sum(1)
        ends = points[rows, (cell + np.array([[-1], [2]])).clip(0, CELLS)]
        # A pole changes the cells on both of its sides, so an end cell proves nothing.
        found = (own > 1) & (own > ABRUPT * (total - own)) & (cell > 0) & (cell < CELLS - 1)
        if zoom and found.any():
            return points[rows, cell][found.argmax()]
    return None
