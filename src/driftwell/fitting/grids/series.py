"""The likelihood of a series on a grid, from one operator for all of its steps."""

from typing import Any

import numpy as np

from driftwell.core.arrays import Array, take
from driftwell.fitting.data.base import Rows, Terms
from driftwell.fitting.grids.blending import blended, trust
from driftwell.fitting.grids.generator import Generator
from driftwell.fitting.grids.grid import Grid, Resolution
from driftwell.fitting.grids.layout import Layout
from driftwell.fitting.grids.stepping import propagated
from driftwell.fitting.method import Method, Settings
from driftwell.fitting.model.sde import ParametricSDE

# A step that is too short for the grid is a blur, whose peak is well above its last modes.
WELL_ABOVE_NOISE = 30.0, 300.0


class SeriesOnGrid(Method):
    """Steps that the grid cannot resolve, being too short or too far out, go to `bridges`."""

    numbers, structure, runs_on_host = ("_layout", "_bridges"), ("_resolution",), True

    def __init__(self, layout: Layout, resolution: Resolution, bridges: Method) -> None:
        self._layout, self._resolution, self._bridges = layout, resolution, bridges

    def __str__(self) -> str:
        return str(self._resolution)

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Any, settings: Settings) -> Terms:
        grid, count, xp = Grid(sde, self._layout, self._resolution), len(rows.index), sde.backend.xp
        generator, first = Generator(grid, 0.0), np.ones((count, 1))
        for axis, x in zip(grid.axes, rows.previous_x.T, strict=True):
            first = (first[:, :, None] * axis.shares(x)[:, None]).reshape(count, -1)
        first = first * generator.is_inside.ravel()
        masses = propagated(generator.matrix(), first, rows.time - rows.previous_time)
        masses = masses.reshape(count, *grid.shape)
        values, errors = grid.densities(masses, None, 0.0, rows.x)
        errors += xp.abs(values) * _edge_ratio(grid, masses) ** 2
        trusted, zeros = trust(values, errors, WELL_ABOVE_NOISE), xp.zeros(count)

        def bridged() -> Terms:
            # On the host, the other rows can be left out.
            own = np.flatnonzero(trusted < 1) if xp is np else np.arange(count)
            found = self._bridges.terms(sde, take(rows, own), None, settings)
            return Terms(*(sde.backend.put(xp.zeros(count), own, each) for each in found))

        others = sde.backend.cond((trusted < 1).any(), bridged, lambda: Terms(zeros, zeros))
        is_inside = sde.walls.contains(rows.x) & sde.walls.contains(rows.previous_x)
        logs = xp.where(is_inside, blended(values, trusted, others.log_likelihood), -np.inf)
        return Terms(logs, (1 - trusted) * others.doubt)


def _edge_ratio(grid: Grid, masses: Array) -> Array:
    """Returns how dense each law is where the grid cuts it off, as a share of its peak."""
    xp = grid.sde.backend.xp
    densities, ratio = xp.abs(masses) / grid.weights, xp.zeros(len(masses))
    for side, axis in np.argwhere(np.broadcast_to(~grid.sde.walls.wraps, (2, grid.sde.dim))):
        edge = xp.take(densities, -side, axis + 1).reshape(len(masses), -1).max(1)
        ratio = xp.maximum(ratio, edge * ~grid.at_wall[side, axis])
    return ratio / densities.reshape(len(masses), -1).max(1)
