"""The likelihood of snapshots on a grid, from one solve through all of their times."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import Rows, Terms
from driftwell.fitting.grids.blending import blended, trust_in
from driftwell.fitting.grids.grid import Grid, Resolution
from driftwell.fitting.grids.stepping import evolved
from driftwell.fitting.method import Method, Pilot, Settings, Survey
from driftwell.fitting.model.sde import ParametricSDE


class SnapshotsOnGrid(Method):
    """`stops` must hold the time of every row."""

    numbers, structure, runs_on_host = ("_stops",), ("_resolution",), True

    def __init__(self, stops: Floats, resolution: Resolution, pilot: Pilot | None) -> None:
        self._stops, self._resolution, self.pilot = stops, resolution, pilot

    def __str__(self) -> str:
        return str(self._resolution)

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        grid, xp = Grid(sde, survey.found, self._resolution), sde.backend.xp
        masses = evolved(grid, self._stops)
        if sde.loses_mass:
            masses = masses / grid.total(masses, keepdims=True)
        which = xp.searchsorted(self._stops, rows.time)
        x, log_stretch = sde.at_rest(rows.time, rows.x)
        values, errors = grid.densities(masses, which, self._stops[-1], x)
        trust = survey.trust or trust_in(values, errors, errors / grid.peaks(masses)[which])
        logs, doubt, _ = blended(values, trust, grid.log_gaussians(masses, which, x))
        return Terms(xp.where(sde.walls.contains(x), logs - log_stretch, -np.inf), doubt, trust)
