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
from driftwell.equations.start import Start
from driftwell.grid.comparison import error_of, gain_of, gaps_between
from driftwell.grid.limits import (
    MOST_DIMENSIONS,
    WORK_A_SECOND,
    Meter,
    OutOfTime,
    Unresolved,
)
from driftwell.grid.marching import Level, March, Stage
from driftwell.grid.path import GridPath
from driftwell.grid.steps.attempt import MOST_IMPLICIT_DIMENSIONS
from driftwell.solution.checkpoint import Checkpoint
from driftwell.solution.method import Method, Outcome, Settings

# These are the levels in one, two and three dimensions.
LEVELS = (
    (Level(7, 1e-2), Level(11, 1e-5), Level(14, 3e-8), Level(20, 1e-12)),
    (Level(7, 1e-2), Level(11, 1e-5), Level(13, 2e-7)),
    (Level(7, 2e-2), Level(10, 1.5e-4), Level(13, 1e-6)),
)
# A level costs about this to the power of the dimension times the one before.
GROWTH = 1.8
# A level that should take fewer seconds than this is solved even if `tol` is met.
CHEAP_SECONDS = 0.7
# With no `max_time`, a solve may take about this many seconds.
USUAL_SECONDS = 300.0
# The first level may take this share of the work for a first answer.
FIRST_SHARE = 0.25
MOST_EVENTS = 4_096


@dataclass(frozen=True)
class Grid(Method):
    """Spectral elements, for a Fokker-Planck equation in one to three dimensions.

    It finds its own box, mesh and time steps, and raises the degree until two solves agree.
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
    start = start_of(equation, tol, may_unroll=False)
    x = equation.domain.fold(start.draw(np.random.default_rng(0), 2))
    stops = event_times(equation, x, equation.t1, MOST_EVENTS)
    opaque = time_events(equation).opaque if equation.depends_on_time else ()
    doubts = unseen_pulse(equation, opaque, len(stops) >= MOST_EVENTS)
    earlier = [stored[0] for stored in checkpoint.read() if stored]
    earlier += [settings.earlier.path] if settings.earlier else []
    best = next((path for path in earlier if isinstance(path, GridPath)), None)
    ended_by: Status = "stalled"
    try:
        if not (best and best.error.figure <= tol):
            for path, work in _paths(equation, start, np.unique(stops), settings, patience, meter):
                best = path if not best or path.error.figure < best.error.figure else best
                checkpoint.note((best, (), 0), None)
                is_cheap = work * GROWTH**equation.dim < CHEAP_SECONDS * WORK_A_SECOND
                if best.error.figure <= tol and not is_cheap:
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

    most = WORK_A_SECOND * (USUAL_SECONDS if settings.max_time == math.inf else math.inf)
    first, *others = LEVELS[equation.dim - 1]
    for_an_answer, last_gap = min(most, WORK_A_SECOND * patience), 1.0
    meter.most_work = FIRST_SHARE * for_an_answer
    coarser = list(gathered(first, March(equation, start, stops, first, meter).explored()))
    meter.most_work = for_an_answer
    for level in others:
        march, began = March(equation, start, stops, level, meter), meter.work
        stages = list(gathered(level, march.following(coarser)))
        gaps = gaps_between(stages, coarser)
        # Gaps that do not shrink as they should show something that the highest terms do not.
        gain = min(1, max(gain_of(stages, coarser), (gaps.max() / last_gap) ** 2))
        error, slabs = error_of(start, stages, gaps, gain), tuple(stage.slab for stage in stages)
        coarser, last_gap, meter.most_work = stages, gaps.max(), most
        yield GridPath(equation.domain, error, slabs, level.accuracy), meter.work - began
