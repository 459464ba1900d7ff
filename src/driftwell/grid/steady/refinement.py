"""Solves a problem that has no time on ever better meshes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.errors import Status
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.attractors import Attractors
from driftwell.grid.comparison import shrinkage
from driftwell.grid.limits import Meter, OutOfTime, Unresolved
from driftwell.grid.marching import PLANNED_SLACK, SLACK, Level
from driftwell.grid.meshes.adaptation import Demand
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.meshes.mesher import Mesher
from driftwell.grid.method import LEVELS as LEVELS_IN_TIME, is_cheap
from driftwell.grid.steady.system import System
from driftwell.grid.steps.sides import sides_of

# A factorisation favours low degrees in three dimensions, and leaves room for one more in two.
LEVELS = (
    LEVELS_IN_TIME[0],
    (*LEVELS_IN_TIME[1], Level(16, 1e-10)),
    (Level(6, 8e-2), Level(8, 3e-3), Level(10, 1e-4), Level(12, 2e-6)),
)
MOST_ADAPTATIONS = 120
# A few points show only the bulk, so the first box is wider than they are by this share.
INFLATION = 0.25
# A box grows by at most this factor along an axis, in one, two and three dimensions.
MOST_GROWTH = 1e13, 1e4, 1e2
# The factors of a larger matrix would take over 4 GiB, in three dimensions.
MOST_UNKNOWNS_IN_SPACE = 220_000


class Solved[Answer](NamedTuple):
    """What one level found, on its last mesh."""

    answer: Answer
    mesh: Mesh
    demand: Demand


class Refined[Answer](NamedTuple):
    """The best answer, its estimated error and a limit on that, and what ended the refinement."""

    best: Solved[Answer]
    estimate: float
    limit: float
    ended_by: Status


def refined[Answer](
    levels: Iterator[Solved[Answer]],
    errors: Callable[[Solved[Answer], Solved[Answer], float], tuple[float, float]],
    tol: float,
    meter: Meter,
) -> Refined[Answer]:
    """Goes on until `tol` is met. It raises Unresolved if not even two levels can be compared.

    `errors` takes a finer and a coarser answer, and the factor by which the highest terms shrank.
    """
    found, coarser, work, gap = None, next(levels), meter.work, np.inf
    try:
        for finer in levels:
            # Gaps that do not shrink as they should show something that the highest terms do not.
            gap, last_gap = errors(finer, coarser, 1.0)[0], gap
            gain = min(1, max(shrinkage([finer.demand], [coarser.demand]), (gap / last_gap) ** 2))
            found = Refined(finer, *errors(finer, coarser, gain), "stalled")
            if found.limit <= tol and not is_cheap(meter.work - work, finer.mesh.dim):
                break
            coarser, work, meter.most_work = finer, meter.work, meter.allowance
    except Unresolved as cause:
        if found is None:
            raise
        return found._replace(ended_by="time_limit" if isinstance(cause, OutOfTime) else "stalled")
    assert found is not None
    return found


def levels_of[Answer](
    equation: DriftDiffusion,
    attractors: Attractors,
    solve: Callable[[System, float], tuple[Answer, Demand]],
    meter: Meter,
    margin: float = 0.0,
) -> Iterator[Solved[Answer]]:
    """Yields what `solve` finds at each level. It takes a system and the level's accuracy.

    Each level moves the open sides out by at least the `margin`, as a share of the box.
    """
    groups, (first, *others) = attractors.groups, LEVELS[equation.dim - 1]
    meter.most_work = min(meter.most_work, meter.allowance)
    mesher = Mesher(equation, 0.0, np.stack(groups, 1).reshape(-1, equation.dim), meter)
    mesh = mesher.around([x + INFLATION * (x - np.median(x, 0)) for x in groups], first.degree)
    wells = np.r_[attractors.zeros, list(map(_central_point, groups))]
    reach = MOST_GROWTH[mesh.dim - 1] * np.diff(mesh.ends)
    limits = mesh.ends + np.c_[-reach, reach]

    def adapted(mesh: Mesh, accuracy: float, slack: float) -> Solved[Answer]:
        for _ in range(MOST_ADAPTATIONS):
            if mesh.dim == 3 and mesh.size > MOST_UNKNOWNS_IN_SPACE:
                raise Unresolved(f"the law needs over {MOST_UNKNOWNS_IN_SPACE:,} unknowns")
            sides = list(sides_of(mesh, mesher.is_open(mesh)))
            answer, demand = solve(System(equation, mesh, sides, wells, meter), accuracy)
            may_grow = (mesh.ends - limits) * [1, -1] > 0
            unmet = demand._replace(leaks=demand.leaks * may_grow)
            if unmet.excess <= slack:
                return Solved(answer, mesh, demand)
            # Elements that suited a smaller box may be too many for this one.
            is_growing = float(unmet.leak_excess.max()) > 10 * slack and mesh.dim > 1
            mesh = mesher.adapted(mesh, _box_first(unmet), is_growing, may_shrink=False)
        raise Unresolved("no mesh resolves the law")

    yield (found := adapted(mesh, first.accuracy, SLACK))
    mesher.require_known_steps(found.mesh)
    for level in others:
        mesh = mesher.raised(found.mesh, found.demand, *level, may_shrink=False)
        missing = margin * np.diff(found.mesh.ends) - np.abs(mesh.ends - found.mesh.ends)
        mesh = mesher.extended(mesh, missing.clip(0) * mesher.is_open(mesh))
        yield (found := adapted(mesh, level.accuracy, PLANNED_SLACK))


def _box_first(demand: Demand) -> Demand:
    """While much mass leaks, the pins are sources, and their peaks are not worth resolving."""
    if demand.leaks.max() < 0.1 or demand.exchanges > 100:
        return demand
    profiles = [each._replace(errors=each.errors * demand.accuracy) for each in demand.profiles]
    return demand._replace(profiles=profiles)


def _central_point(x: Floats) -> Floats:
    return x[(np.abs(x - np.median(x, 0)) / (x.std(0) + 1e-300)).sum(1).argmin()]
