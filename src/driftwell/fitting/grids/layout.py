"""Finds the box that a grid must cover, and a map of each axis that suits the law's widths."""

from typing import NamedTuple

import numpy as np
from scipy import special

from driftwell.core.arrays import Array, Floats, Scalar, namespace
from driftwell.fitting.data.base import Rows
from driftwell.fitting.method import Pilot
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.paths.noise import Noise
from driftwell.fitting.paths.simulation import simulated

PILOT_PATHS, PILOT_STEPS = 512, 64
# A law is represented by its quantiles at these normal scores.
SCORES = np.array([-2.3, -1.5, -1, 0, 1, 1.5, 2.3])
SERIES_POINTS = 32
# The box reaches past a series by so many steps. It reaches past the pilot's paths by this factor
# times the distance by which they have passed the last quantiles but one.
SERIES_MARGIN, PILOT_MARGIN = 3.0, 0.7
SPEED_MARGIN = 1.25
# These are tried as a map's centre and scale, in units of the points' range from its lower end.
OUTSIDE = np.geomspace(1e-7, 1, 15)
LINEAR_SCALE = 100.0
MAPS = np.r_[
    [[0.5, LINEAR_SCALE]],
    [[centre, scale] for centre in np.linspace(0, 1, 17) for scale in np.geomspace(1e-4, 0.5, 9)],
    [[centre, gap / 10] for gap in OUTSIDE for centre in (-gap, 1 + gap)],
]
# Laws are often polynomials or Gaussians in x or in log x, so those maps count as this much finer.
PREFERENCE = np.r_[1.2, np.ones(len(MAPS) - 1), 1.5]


class Layout(NamedTuple):
    """For each axis, the map x = centre + scale sinh(y), with y between `ends`.

    The map is linear, logarithmic or anything between. `margins` are to be added to the ends, and
    `widths` tells how many of the law's narrowest widths the axis then holds. The drift
    stays below `speed` wherever there is mass.
    """

    centre: Array
    scale: Array
    ends: Array
    margins: Array
    widths: Array
    speed: Array | None = None


class _Demand(NamedTuple):
    """The widths to resolve at points x, the range to hold, the room around it, and the walls.

    The room was measured between the ends and the points `inner`.
    """

    x: Array
    widths: Array
    ends: Array
    room: Array
    inner: Array
    walls: Array


def series_layout(sde: ParametricSDE, rows: Rows) -> Layout:
    """The noise tells how a step's size varies from place to place, and the data its size."""
    seen, gaps = np.r_[rows.previous_x, rows.x], rows.time - rows.previous_time
    x = np.quantile(seen, np.linspace(0, 1, SERIES_POINTS), axis=0)
    shapes = _noise_shape(sde, 0.0, np.r_[x, (rows.previous_x + rows.x) / 2])
    steps = shapes[:SERIES_POINTS] * ((rows.x - rows.previous_x) / shapes[SERIES_POINTS:]).std(0)
    steps = np.where(steps > 0, steps, np.ptp(x, 0))
    short = steps * np.sqrt(np.quantile(gaps, 0.25) / gaps.mean())
    ends, room = x[[0, -1]], SERIES_MARGIN * steps[[0, -1]]
    return _layout(_Demand(x, short, ends, room, ends, sde.walls.limits))


class LayoutPilot(Pilot):
    """Lays a grid out around paths up to some `times`, the data, and all walls that absorb."""

    numbers = ("_noise", "_times")

    def __init__(self, noise: Noise, times: Floats) -> None:
        self._noise, self._times = noise, times

    def __call__(self, sde: ParametricSDE, rows: Rows) -> Layout:
        paths = simulated(sde, self._noise, self._times, PILOT_PATHS, PILOT_STEPS)
        xp, box, drifts = sde.backend.xp, paths.ranges[:, : sde.dim], paths.ranges[:, sde.dim :]
        x = xp.sort(paths.x, axis=1)[:, (special.ndtr(SCORES) * PILOT_PATHS).astype(int)]
        shapes = _noise_shape(sde, self._times[:, None], x)
        widths = (x[:, SCORES == 1] - x[:, SCORES == -1]) / 2 * shapes / shapes[:, SCORES == 0]
        room = PILOT_MARGIN * xp.abs(box - _hull(x[:, 1:-1].reshape(-1, sde.dim)))
        x, widths = x.reshape(-1, sde.dim), widths.reshape(-1, sde.dim)
        held = [box, xp.where(sde.walls.absorbs, sde.walls.bounds, box)]
        if rows.x is not None:
            held.append(sde.at_rest(rows.time, rows.x)[0])
            drifts = xp.concatenate([drifts, sde.coefficients(rows.time, held[-1]).drift])
        ends = _hull(xp.concatenate(held))
        speed = SPEED_MARGIN * xp.abs(drifts).max(0) + (ends[1] - ends[0]) / self._times[-1]
        inner = ends + np.array([[1], [-1]]) * room
        demand = _Demand(x, widths, ends, room, inner, sde.walls.limits)
        return _layout(demand)._replace(speed=speed)


def _noise_shape(sde: ParametricSDE, t: Scalar, x: Array) -> Array:
    """Returns the noise of each coordinate at the points, or ones if it has none that is finite."""
    xp = sde.backend.xp
    noise = xp.sqrt(sde.coefficients(t, x).diagonal)
    top = noise.reshape(-1, sde.dim).max(0)
    return xp.where(xp.isfinite(top) & (top > 0), noise / top + 1e-12, 1)


def _hull(x: Array) -> Array:
    return namespace(x).stack([x.min(0), x.max(0)])


def _layout(demand: _Demand) -> Layout:
    return backend_of(demand.x).map(_best_map, _Demand(*(values.T for values in demand)))


def _best_map(demand: _Demand) -> Layout:
    """Picks the map under which Lobatto's nodes lie closest, beside the widths."""
    (x, widths, ends, room, inner, walls), xp = demand, namespace(demand.x)
    span = xp.maximum(ends[1] - ends[0], 1e-9 * xp.abs(ends).max() + 1e-100)
    centres, scales = ends[0] + span * MAPS[:, :1], span * MAPS[:, 1:]
    # The last is the logarithm, for a noise that is proportional to x.
    centres = xp.append(centres, 0.0)[:, None]
    scales = xp.append(scales, 1e-3 * xp.abs(ends).min() + 1e-30 * span)[:, None]
    y, y_ends, y_walls = (xp.arcsinh((each - centres) / scales) for each in (x, ends, walls))
    reach = xp.maximum(abs(ends - centres), abs(inner - centres))
    margins = np.array([-1, 1]) * xp.maximum(room, 1e-12 * span) / xp.hypot(reach, scales)
    low, high = xp.clip(y_ends + margins, y_walls[:, :1], y_walls[:, 1:]).T[:, :, None]
    crowding = 2 * xp.sqrt(xp.abs((y - low) * (high - y))) / (high - low)
    spacings = xp.diff(y_ends + margins) * crowding * xp.hypot(x - centres, scales)
    counts = ((spacings / xp.maximum(widths, 1e-9 * span)) ** 4).mean(1) ** 0.25
    best = xp.argmin(xp.nan_to_num(counts, nan=np.inf) / PREFERENCE)
    return Layout(centres[best, 0], scales[best, 0], y_ends[best], margins[best], counts[best])
