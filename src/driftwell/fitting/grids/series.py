"""The likelihood of a series on a grid, from one operator for all of its steps."""

import numpy as np

from driftwell.core.arrays import Array, take
from driftwell.fitting.data.base import Rows, Terms
from driftwell.fitting.grids.blending import Trust, blended, trust_in
from driftwell.fitting.grids.generator import Generator
from driftwell.fitting.grids.grid import Grid, Resolution
from driftwell.fitting.grids.layout import Layout
from driftwell.fitting.grids.stepping import propagated
from driftwell.fitting.method import Method, Settings, Survey
from driftwell.fitting.model.sde import ParametricSDE


class SeriesOnGrid(Method):
    """Steps that the grid cannot resolve, being too short or too far out, go to `bridges`."""

    numbers, structure, runs_on_host = ("_layout", "_bridges"), ("_resolution",), True

    def __init__(self, layout: Layout, resolution: Resolution, bridges: Method) -> None:
        self._layout, self._resolution, self._bridges = layout, resolution, bridges

    def __str__(self) -> str:
        return str(self._resolution)

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        grid, count, xp = (
            Grid(sde, self._layout, self._resolution),
            len(rows.number),
            sde.backend.xp,
        )
        generator, first = Generator(grid, 0.0), np.ones((count, 1))
        for axis, x in zip(grid.axes, rows.previous_x.T, strict=True):
            first = (first[:, :, None] * axis.shares(x)[:, None]).reshape(count, -1)
        first = first * generator.is_inside.ravel()
        masses = propagated(generator.matrix(), first, rows.time - rows.previous_time)
        masses = masses.reshape(count, *grid.shape)
        values, errors = grid.densities(masses, None, 0.0, rows.x)
        trust, zeros = survey.trust or _trust(grid, masses, values, errors), xp.zeros(count)
        is_needed = (trust.shares < 1) | ~(values > 0)

        def bridged() -> Terms:
            # On the host, the other rows can be left out.
            own = np.flatnonzero(is_needed) if xp is np else np.arange(count)
            found = self._bridges.terms(sde, take(rows, own), Survey(), settings)
            return Terms(*(sde.backend.put(xp.zeros(count), own, each) for each in found[:2]))

        others = sde.backend.cond(is_needed.any(), bridged, lambda: Terms(zeros, zeros))
        logs, shares, _ = blended(values, trust, others.log_likelihood)
        is_inside = sde.walls.contains(rows.x) & sde.walls.contains(rows.previous_x)
        return Terms(xp.where(is_inside, logs, -np.inf), shares * others.doubt, trust)


def _trust(grid: Grid, masses: Array, values: Array, errors: Array) -> Trust:
    """A law that the grid cuts off counts as blurred too. Bridges need no ceiling."""
    xp, edges = grid.sde.backend.xp, 0 * values
    for side, axis in np.argwhere(np.broadcast_to(~grid.sde.walls.wraps, (2, grid.sde.dim))):
        edge = xp.take(masses, -side, axis + 1) / xp.take(grid.weights, -side, axis)
        edges = xp.maximum(
            edges, abs(edge).reshape(len(values), -1).max(1) * ~grid.at_wall[side, axis]
        )
    peaks = grid.peaks(masses)
    blur = errors / xp.maximum(peaks, values) + (edges / peaks) ** 2
    return trust_in(values, errors, blur)._replace(log_ceiling=xp.full(len(values), np.inf))
