"""The method that solves a Fokker-Planck equation on a grid of spectral elements."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.devices import current_mesh
from driftwell.core.errors import Status
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, require_sde
from driftwell.equations.events import event_times, time_events, unseen_pulse
from driftwell.equations.first_step import start_of
from driftwell.equations.fokker_planck import between_fixed_walls
from driftwell.equations.start import Start
from driftwell.grid.comparison import error_of, gaps_between, shrinkage
from driftwell.grid.limits import (
    MOST_DIMENSIONS,
    WORK_A_SECOND,
    Meter,
    OutOfTime,
    Unresolved,
)
from driftwell.grid.marching import Level, March, Stage
from driftwell.grid.moving_path import MovingPath
from driftwell.grid.path import GridPath
from driftwell.grid.steps.attempt import MOST_IMPLICIT_DIMENSIONS
from driftwell.solution.checkpoint import Checkpoint
from driftwell.solution.method import Method, Outcome, Settings

# These are the levels in one, two and three dimensions.
LEVELS = (
    (Level(7, 1e-2), Level(11, 1e-5), Level(14, 3e-8), Level(20, 1e-12)),
    (Level(7, 1e-2), Level(11, 1e-5), Level(13, 2e-7)),
    (Level(7, 2e-2), Level(10, 6e-5), Level(13, 1e-6)),
)
# A level costs about this to the power of the dimension times the one before.
GROWTH = 1.8
# A level that should take fewer seconds than this is solved even if `tol` is met.
CHEAP_SECONDS = 0.7
# The first level may take this share of the work for a first answer.
FIRST_SHARE = 0.25
MOST_EVENTS = 4_096
EXIT_START_TOL = 1e-7


@dataclass(frozen=True)
class Grid(Method):
    """Spectral elements, for a Fokker-Planck equation in one to three dimensions.

    It finds its own box, mesh and time steps, and raises the degree until two solves agree.
    It takes no `max_steps` or `devices`, and without `max_time` it stops after about five minutes.
    Its checkpoint holds its last whole answer.
    """

    def run(self, problem: Equation, settings: Settings) -> Outcome:
        sde = require_sde(problem, "Grid")
        if sde.dim > MOST_DIMENSIONS or current_mesh():
            raise ValueError(
                f"Grid takes at most {MOST_DIMENSIONS} dimensions and no devices: use NeuralODE"
            )
        if settings.max_steps < math.inf:
            raise ValueError("Grid trains nothing, so it takes no max_steps: use max_time")
        return solved_on_grid(sde, settings, math.inf)


def solved_on_grid(equation: DriftDiffusion, settings: Settings, patience: float) -> Outcome:
    """Solves at ever higher levels. It fails if a first answer takes over `patience` seconds."""
    meter, tol = Meter(settings.max_time), settings.tol
    checkpoint = Checkpoint(equation, Grid(), settings, meter)
    walls, outer, equation = equation.moving_walls, equation.domain, between_fixed_walls(equation)
    # An exit rate feels the first step far more than a KL divergence does.
    start = start_of(equation, min(tol, EXIT_START_TOL) if equation.loses_mass else tol, False)
    x = equation.domain.fold(start.draw(np.random.default_rng(0), 2))
    stops = event_times(equation, x, equation.t1, MOST_EVENTS)
    opaque = time_events(equation).opaque if equation.depends_on_time else ()
    doubts = unseen_pulse(equation, opaque, len(stops) >= MOST_EVENTS)
    earlier = [stored[0] for stored in checkpoint.read() if stored]
    earlier += [settings.earlier.path] if settings.earlier else []
    best = next((path for path in earlier if isinstance(path, GridPath | MovingPath)), None)
    ended_by: Status = "stalled"
    try:
        if not (best and best.error.figure <= tol):
            for found, work in _paths(equation, start, np.unique(stops), settings, patience, meter):
                path = MovingPath.of(found, walls, outer) if walls else found
                best = path if not best or path.error.figure < best.error.figure else best
                checkpoint.note((best, (), 0), None)
                if best.error.figure <= tol and not is_cheap(work, equation.dim):
                    break
    except Unresolved as cause:
        ended_by = "time_limit" if isinstance(cause, OutOfTime) else "stalled"
        if not best:
            return Outcome(None, meter.steps, ended_by, f"on a grid, {cause}")
    except KeyboardInterrupt:
        if not best:
            raise
        ended_by = "interrupted"
    finally:
        checkpoint.flush()
    return Outcome(best, meter.steps, ended_by, None, doubts, is_stuck=ended_by == "stalled")


def _paths(
    equation: DriftDiffusion,
    start: Start,
    stops: Floats,
    settings: Settings,
    patience: float,
    meter: Meter,
) -> Iterator[tuple[GridPath, float]]:
    """Yields the path of each level after the first, with the work that the level took."""

    def gathered(level: Level, found: Iterator[Stage]) -> Iterator[Stage]:
        for stage in found:
            settings.report(f"degree {level.degree}", stage.slab.end / equation.t1, None, None)
            yield stage
            # Explicit steps cost in proportion to the time, so a hopeless run shows early.
            if level is first and equation.dim > MOST_IMPLICIT_DIMENSIONS:
                meter.require_hope(stage.slab.end / equation.t1)

    most = meter.allowance
    first, *others = LEVELS[equation.dim - 1]
    for_an_answer, last_gap = min(most, WORK_A_SECOND * patience), 1.0
    meter.most_work = FIRST_SHARE * for_an_answer
    coarser = list(gathered(first, March(equation, start, stops, first, meter).explored()))
    meter.most_work = for_an_answer
    work = math.inf
    for level in others:
        if level is not others[-1] and is_cheap(work, 2 * equation.dim):
            continue  # the next level will be solved anyway
        march, began = March(equation, start, stops, level, meter), meter.work
        stages = list(gathered(level, march.following(coarser)))
        gaps = gaps_between(stages, coarser)
        # Gaps that do not shrink as they should show something that the highest terms do not.
        demands = ([stage.demand for stage in each] for each in (stages, coarser))
        gain = min(1, max(shrinkage(*demands), (gaps.max() / last_gap) ** 2))
        error, slabs = (
            error_of(start, stages, gaps, gain, equation.t1),
            tuple(stage.slab for stage in stages),
        )
        coarser, last_gap, meter.most_work = stages, gaps.max(), most
        yield GridPath(equation.domain, error, slabs, level.accuracy), (work := meter.work - began)


def is_cheap(work: float, dim: int) -> bool:
    """Tells from the work of one level whether the next takes next to no time."""
    return work * GROWTH**dim < CHEAP_SECONDS * WORK_A_SECOND
