"""Chooses the methods for a data set: sequences of ever finer ones, to be tried in turn."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import Data, Rows
from driftwell.fitting.data.exits import ANY_WAY, ExitTimes, wall_name
from driftwell.fitting.data.series import TimeSeries
from driftwell.fitting.first_passage import WienerExits
from driftwell.fitting.grids.exits import ExitsOnGrid
from driftwell.fitting.grids.grid import Grid, Resolution
from driftwell.fitting.grids.layout import LayoutPilot, series_layout
from driftwell.fitting.grids.series import SeriesOnGrid
from driftwell.fitting.grids.snapshots import SnapshotsOnGrid
from driftwell.fitting.method import Method
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.switches import require_searchable
from driftwell.fitting.paths.backward import BackwardPaths
from driftwell.fitting.paths.bridges import Bridges, GaussianLaw
from driftwell.fitting.paths.noise import Noise
from driftwell.fitting.paths.pieces import has_short_piece, pieces_pilot
from driftwell.fitting.paths.score import ScorePilot

# The nodes along an axis at each level, by dimension.
GRID_SIZES = {1: (32, 48, 72, 108, 160, 240, 360), 2: (24, 32, 44, 60, 80), 3: (18, 24, 32, 42)}
# Where one dimension is stepped through time, more of the work goes into the steps.
STEPPED_SIZES = 32, 42, 54, 70, 90, 116
# A series takes dense matrices, which in two dimensions grow too large beyond these.
SERIES_SIZES = {1: GRID_SIZES[1], 2: (24, 32, 40)}
NODES_PER_WIDTH = 2.0
# Each level also tests a wider box.
WIDENING = 1.25
# Paths are refined until one evaluation would take this many steps of one coordinate.
MOST_PATH_WORK = 2e8
FEWEST_PATHS, MOST_PATH_LEVELS, BRIDGE_STEPS, BACKWARD_STEPS = 8, 5, 8, 16
# Stops lie evenly in log t + LATE_WEIGHT t / (the last time), at first this far apart.
LATE_WEIGHT, STOP_SPACING, MOST_FIRST_STOPS = 4.0, 0.25, 96
# So many halvings lead up to the first time that matters, where the operator changes.
LEAD = 5

# A method, and a finer one that measures its error. An exact method checks itself.
Pair = tuple[Method, Method]


def refinements(sde: ParametricSDE, data: Data, noise: Noise) -> list[Pair]:
    """`sde` has known numbers, of which only the structure is read."""
    if data.rows.x is not None and data.rows.x.shape[1] != sde.dim:
        raise ValueError(
            f"the data must have the model's {sde.dim} coordinate(s), found {data.rows.x.shape[1]}"
        )
    if isinstance(data, ExitTimes):
        sequences = [_for_exits(sde, data, noise)]
    elif isinstance(data, TimeSeries):
        sequences = _for_series(sde, data.rows, noise)
    else:
        sequences = for_snapshots(sde, data.rows.time, noise)
    return [pair for sequence in sequences for pair in pairwise(sequence)]


def _for_series(sde: ParametricSDE, rows: Rows, noise: Noise) -> list[list[Method]]:
    if sde.interacts:
        raise ValueError("a time series needs an equation with no interaction: use snapshots")
    bridges = _bridges(sde, rows, noise)
    if _is_gaussian(sde) or sde.depends_on_time or sde.dim not in SERIES_SIZES:
        return [bridges]
    with np.errstate(all="ignore"):
        layout, sizes = series_layout(sde, rows), np.array(SERIES_SIZES[sde.dim])
    needed = NODES_PER_WIDTH * layout.widths.max()
    # Near a wall bridges converge slowly, so a line serves there even if it misses many steps.
    is_walled = Grid(sde, layout, Resolution(sizes[0], 1)).at_wall.any()
    sizes = sizes[
        sizes >= (min(needed, sizes[-2]) if is_walled and sde.dim == 1 else needed)
    ].tolist()
    helpers = [*bridges, *[bridges[-1]] * len(sizes)]
    grids: list[Method] = [
        SeriesOnGrid(layout, Resolution(size, WIDENING**level), helpers[level])
        for level, size in enumerate(sizes)
    ]
    return [grids, bridges] if sde.dim == 1 or is_walled else [bridges, grids]


def for_snapshots(sde: ParametricSDE, times: Floats, noise: Noise) -> list[list[Method]]:
    sequences, is_plain = [], not (sde.interacts or sde.loses_mass)
    takes_bridges = is_plain and sde.start.as_gaussian() is not None and times.min() > 0
    bridges = partial(_bridges, sde, Rows(np.arange(len(times)), times), noise)
    if takes_bridges and _is_gaussian(sde):
        return [bridges()]
    if sde.dim in GRID_SIZES:
        sequences.append(_snapshot_grids(sde, np.unique(times), noise))
    # A grid follows more jumps than paths have room for.
    takes_paths = is_plain and (sde.dim > 2 or not sde.depends_on_time)
    if takes_paths and sde.start.has_density and _runs_back(sde, times.max()):
        # The error is of second order in the step, of first where the noise varies, and of half
        # where a steady noise meets a wall.
        growth = 2 if not sde.has_additive_noise else 4 if sde.walls.has_walls else 1.5
        sizes = _path_sizes(sde, len(times), BACKWARD_STEPS, growth)
        pilot = ScorePilot(noise)
        paths: list[Method] = [
            BackwardPaths(pilot, noise.reseeded(seed), *size) for seed, size in enumerate(sizes, 1)
        ]
        # In three dimensions they are already quicker than a grid.
        sequences.insert(0 if sde.dim > 2 else 1, paths)
    if takes_bridges and takes_paths:
        sequences.append(bridges())
    if not sequences:
        raise ValueError(
            "above three dimensions, snapshots need an equation with no interaction and no loss of "
            "mass. It must start from a point or a Gaussian, or have no circle and no short "
            "pulse, and start from a normalised density that JAX can evaluate"
        )
    return sequences


def _runs_back(sde: ParametricSDE, end: float) -> bool:
    """Backward paths take even steps, which would pass over a short pulse."""
    if sde.walls.wraps.any() or sde.motion:
        return False
    return not has_short_piece(sde, end, 1 / BACKWARD_STEPS)


def _snapshot_grids(sde: ParametricSDE, times: Floats, noise: Noise) -> list[Method]:
    pilot = layout_pilot(sde, times, noise)
    return [
        SnapshotsOnGrid(stops_through(sde, times, level), resolution, pilot)
        for level, resolution in enumerate(resolutions(sde))
    ]


def _for_exits(sde: ParametricSDE, data: ExitTimes, noise: Noise) -> list[Method]:
    if sde.dim not in GRID_SIZES:
        raise ValueError(f"exit times need at most three dimensions, found {sde.dim}")
    ways = np.r_[sde.walls.absorbs.T.ravel(), sde.loses_mass, True]
    for wall in np.unique(data.rows.wall):
        if wall >= 2 * sde.dim or not ways[wall]:
            row = int(np.argmax(data.rows.wall == wall))
            cause = "no mass leaves" if wall == ANY_WAY else f"{wall_name(wall)} does not absorb"
            raise ValueError(f"{data.describe(row)} is impossible: in the model, {cause}")
    times, delay = data.rows.time, data.settings["delay"]
    if WienerExits.suits(sde):
        return [WienerExits(times.max())] * 2
    require_searchable(sde, times.max())
    if isinstance(delay, str):
        # However long the delay, the first exits follow it by a fair part of their own spread.
        first = min(times.min(), np.quantile(times, 0.2) - times.min() or times.min()) / 4
    else:
        first = np.min(times - delay, where=times > delay, initial=times.max())
    first, last = first / 3, times.max()
    spacing = min(STOP_SPACING, np.log(times).std() / 3 or STOP_SPACING)
    count = min(MOST_FIRST_STOPS, (np.log(last / first) + LATE_WEIGHT) / spacing)
    # Where each stop costs a step, the search begins with fewer, and the levels add them faster.
    count /= 2 if sde.depends_on_time else 1
    pilot = layout_pilot(sde, np.quantile(times, [0.02, 0.2, 0.5, 0.9, 1]), noise)
    methods: list[Method] = []
    for level, resolution in enumerate(resolutions(sde)):
        stops = _stops(first / WIDENING**level, last, count * _time_growth(sde) ** level)
        lead = stops[0] / 2.0 ** np.arange(LEAD, 0, -1)[: LEAD * sde.depends_on_time]
        methods.append(ExitsOnGrid(np.r_[lead, stops], len(lead), last, resolution, pilot))
    return methods


def _time_growth(sde: ParametricSDE) -> float:
    return 2.0 if sde.depends_on_time else 1.5


def resolutions(sde: ParametricSDE) -> list[Resolution]:
    if sde.interacts and sde.dim > 2:
        raise ValueError(f"an interaction can be fitted in at most two dimensions, found {sde.dim}")
    sizes = GRID_SIZES[sde.dim][: 3 if sde.interacts and sde.dim > 1 else None]
    if sde.dim == 1 and (sde.depends_on_time or sde.interacts):
        sizes = STEPPED_SIZES
    return [Resolution(size, WIDENING**level) for level, size in enumerate(sizes)]


def layout_pilot(sde: ParametricSDE, times: Floats, noise: Noise) -> LayoutPilot | None:
    """A grid needs no search for its box if that is made of circles and of walls that absorb."""
    is_closed = (sde.walls.absorbs.all(0) | sde.walls.wraps).all()
    return None if is_closed else LayoutPilot(noise, np.quantile(times, np.linspace(0, 1, 5)))


def stops_through(sde: ParametricSDE, times: Floats, level: int) -> Floats:
    """Adds to the times, where the operator changes, the steps that follow that change."""
    if not (sde.depends_on_time or sde.interacts) or not times.any():
        return times
    require_searchable(sde, times.max())
    first = times[times > 0].min() / 2**LEAD
    count = (np.log(times.max() / first) + LATE_WEIGHT) / STOP_SPACING * _time_growth(sde) ** level
    return np.unique(np.r_[times, _stops(first, times.max(), count)])


def _stops(first: float, last: float, count: float) -> Floats:
    """Rounds the count up, so that similar data share their compiled code."""
    t = np.geomspace(first, last, 4096)
    clock = np.log(t) + LATE_WEIGHT * t / last
    return np.interp(np.linspace(clock[0], clock[-1], 16 * math.ceil(count / 16)), clock, t)


def _is_gaussian(sde: ParametricSDE) -> bool:
    is_free = not (sde.walls.has_walls or sde.walls.wraps.any())
    return sde.is_linear and is_free and not sde.depends_on_time


def _bridges(sde: ParametricSDE, rows: Rows, noise: Noise) -> list[Method]:
    if _is_gaussian(sde):
        return [GaussianLaw()] * 2
    pilot = pieces_pilot(sde, rows)
    steps = max(BRIDGE_STEPS, 2 * pilot.room if pilot else 0)
    sizes = enumerate(_path_sizes(sde, len(rows.time), steps, 2))
    # Other conditions may need more pieces, for which each level has twice the room.
    return [
        Bridges(noise.reseeded(level), *size, pilot and pilot.with_room(size[0] // 2))
        for level, size in sizes
    ]


def _path_sizes(
    sde: ParametricSDE, rows: int, steps: int, growth: float
) -> Iterator[tuple[int, int]]:
    """Yields steps and paths. Each level halves the sampling error, and about that of the steps."""
    for level in range(MOST_PATH_LEVELS):
        sizes = round(steps * growth**level), FEWEST_PATHS * 4**level
        if level > 1 and rows * sizes[0] * sizes[1] * sde.dim > MOST_PATH_WORK:
            return
        yield sizes
