"""The likelihood of exit times, from the flux through a grid's walls."""

import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, namespace
from driftwell.fitting.data.base import NOTHING, Rows, Terms
from driftwell.fitting.data.exits import CENSORED
from driftwell.fitting.grids.blending import blended, trust_in
from driftwell.fitting.grids.generator import Generator
from driftwell.fitting.grids.grid import Grid, Resolution
from driftwell.fitting.grids.stepping import INSIDE, evolved
from driftwell.fitting.lapses import with_lapses
from driftwell.fitting.method import Method, Pilot, Settings, Survey
from driftwell.fitting.model.sde import ParametricSDE

# Log rates are interpolated through so many stops.
STENCIL = 6
# Of so many points of the start, this share may lie past a wall.
START_POINTS, STRAY_SHARE = 64, 0.05
# A rate is not known to a smaller share of its peak.
ROUNDING = 1e-13


class ExitsOnGrid(Method):
    """Computes the log rate through each wall at the `stops`, and interpolates in log time.

    The first `lead` stops serve only as steps. Lapses fall anywhere up to `latest`.
    """

    numbers, structure = ("_stops", "_latest"), ("_resolution", "_lead")
    runs_on_host = True

    def __init__(
        self, stops: Floats, lead: int, latest: float, resolution: Resolution, pilot: Pilot | None
    ) -> None:
        self._stops, self._lead, self._latest = stops, lead, latest
        self._resolution, self.pilot = resolution, pilot

    def __str__(self) -> str:
        return str(self._resolution)

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        grid, stops = Grid(sde, survey.found, self._resolution), self._stops[self._lead :]
        values, errors = _outcomes(grid, stops, evolved(grid, self._stops)[self._lead :])
        passage, xp = _FreePassage(sde), sde.backend.xp
        table = blended(
            values, survey.trust or trust_in(values, errors), passage.log_outcomes(stops)
        )
        t, is_censored = rows.time - settings["delay"], rows.wall == CENSORED
        later = xp.log(xp.where(t > stops[0], t, stops[0]))
        logs, doubt, _ = _interpolated(xp.log(stops), table, later, rows.wall)
        is_early = (t > 0) & (t < stops[0]) & ~is_censored

        def fall() -> Array:
            """Before the first stop, the stand-in gives the shape."""
            early = passage.log_outcomes(xp.where(is_early, t, stops[0]))
            return (early - passage.log_outcomes(stops[:1]))[np.arange(len(t)), rows.wall]

        logs += sde.backend.cond(is_early.any(), fall, lambda: xp.zeros(len(t)))
        logs *= xp.where(is_censored, xp.clip(t / stops[0], 0, 1), 1)
        logs = xp.where(((t > 0) | is_censored) & passage.is_sound, logs, NOTHING)
        own = Terms(logs, doubt + is_early, table.trust)
        return with_lapses(own, rows, settings["lapse"], self._latest, sde.walls.absorbs.sum())


def _outcomes(grid: Grid, stops: Array, masses: Array) -> tuple[Array, Array]:
    """Returns the rate through each wall, that by any way, and the survival, with their errors.

    In this order, a row's wall is their index.
    """
    sde, xp = grid.sde, grid.sde.backend.xp

    def at(t: Scalar, law: Array) -> tuple[Array, Array]:
        generator = Generator(grid, t * (1 - INSIDE) if sde.depends_on_time else 0.0)
        parts = xp.concatenate([law[None], grid.last_modes_of(law)])
        exits = generator.exit_rates(parts, law)
        lost = exits.sum(-1) + grid.total(generator.killing * parts)
        found = xp.concatenate([exits, lost[..., None], grid.total(parts)[..., None]], -1)
        return found[0], xp.linalg.norm(found[1:], axis=0)

    # The forces between all nodes are held for one time at once.
    values, errors = (
        sde.backend.map(lambda pair: at(*pair), (stops, masses))
        if sde.interacts and sde.depends_on_time
        else at(stops, masses)
    )
    # The flux of the weak form is more exact than the slope of these modes suggests.
    return values, errors / max(grid.shape) + ROUNDING * xp.abs(values).max(0) + 1e-300


class _FreePassage:
    """The exits if each wall stood alone, under the coefficients at the start."""

    def __init__(self, sde: ParametricSDE) -> None:
        self._xp, self._absorbs = sde.backend.xp, sde.walls.absorbs.T.ravel()
        normals = np.random.default_rng(0).standard_normal((START_POINTS // 2, sde.dim))
        x, weights = sde.start.particles(np.r_[normals, -normals])
        mean = sde.walls.reflect(weights @ x / weights.sum())
        here = sde.coefficients(0.0, mean[None])
        self._killing = here.killing[0]
        self.is_sound = (sde.walls.contains(x).mean() > 1 - STRAY_SHARE) & ~(self._killing < 0)
        each = mean, weights @ (x - mean) ** 2 / weights.sum(), here.drift[0], here.diagonal[0]
        mean, self._spread, drift, self._noise = (self._xp.repeat(values, 2) for values in each)
        outwards = np.tile([-1, 1], sde.dim)
        self._distance = self._xp.where(
            self._absorbs, outwards * (sde.walls.bounds.T.ravel() - mean), 1
        )
        self._speed = outwards * drift

    def log_outcomes(self, times: Array) -> Array:
        xp, t, distance = self._xp, times[:, None], self._distance
        # The last term serves a wall that no noise crosses.
        variance = 2 * self._noise * t + self._spread + (self._noise == 0) * (distance / 10) ** 2
        logs = -((distance - self._speed * t) ** 2 / variance + xp.log(2 * np.pi * variance)) / 2
        logs = xp.where(self._absorbs, logs + xp.log(distance / t), NOTHING / 2)
        lost = logs.max(1, keepdims=True)
        # Before the drift has carried the paths to a wall, nearly all of them are left.
        is_past = (self._absorbs & (self._speed * t > distance)).any(1, keepdims=True)
        left = xp.where(is_past, xp.minimum(lost + xp.log(t), 0), 0)
        killed = xp.log(xp.where(self._killing > 0, self._killing, 1)) + left
        lost = xp.where(self._killing > 0, xp.logaddexp(lost, killed), lost)
        return xp.concatenate([logs, lost, left], 1) - self._killing * t


def _interpolated(knots: Array, table: Terms, at: Array, columns: Array) -> Terms:
    xp = namespace(at)
    first = xp.clip(xp.searchsorted(knots, at) - STENCIL // 2, 0, len(knots) - STENCIL)
    near = first + np.arange(STENCIL)[:, None]
    around, weights = knots[near], xp.ones(near.shape)
    for shift in range(1, STENCIL):
        other = xp.roll(around, shift, 0)
        weights = weights * (at - other) / (around - other)
    logs, doubt = (values[near, columns] for values in table[:2])
    return Terms((weights * logs).sum(0), (xp.abs(weights) * doubt).sum(0))
