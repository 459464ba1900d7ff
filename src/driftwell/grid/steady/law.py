"""The steady law on a grid, by one linear solve on each mesh."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.errors import SolveError
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.attractors import RUNS_OFF, Attractors
from driftwell.grid.comparison import CAUTION, ROUNDING, divergence
from driftwell.grid.history import History
from driftwell.grid.limits import Meter
from driftwell.grid.meshes.adaptation import Demand
from driftwell.grid.meshes.coefficients import fields_at
from driftwell.grid.path import GridPath
from driftwell.grid.slab import Slab
from driftwell.grid.steady.refinement import Solved, levels_of, refined
from driftwell.grid.steady.system import System
from driftwell.solution.error import Error
from driftwell.solution.method import Outcome

# Mass has run off if the middle half of it is this many times wider than all the attractors.
RUNAWAY_WIDTH = 300.0, 30.0, 5.0
# The drift is read this many times further out again, to see whether it holds the mass there.
FAR = 1e4


def steady_on_grid(
    equation: DriftDiffusion, attractors: Attractors, tol: float, meter: Meter
) -> Outcome:
    """Returns a path that has the one time 0. It raises Unresolved if the grid finds none."""
    widest = _widest(equation, np.concatenate(attractors.groups))

    def solve(system: System, accuracy: float) -> tuple[Slab, Demand]:
        solver, mesh = system.solver(), system.mesh
        demand = system.demand(y := solver.steady(), system.stay(solver, y), accuracy)
        if demand.excess > 1 and (_bulk(system, demand) > widest).any():
            raise SolveError(RUNS_OFF)
        parts = ([History.constant(0.0, part)] for part in (y, *system.fields))
        return Slab(0.0, 0.0, mesh, *parts), demand

    found = refined(levels_of(equation, attractors, solve, meter), _errors, tol, meter)
    error = Error(np.zeros(1), None, np.array([found.estimate]), np.array([found.limit]))
    path = GridPath(equation.domain, error, (found.best.answer,), found.best.demand.accuracy)
    return Outcome(path, 0, found.ended_by, is_stuck=found.ended_by == "stalled")


def _widest(equation: DriftDiffusion, x: Floats) -> Floats:
    """Paths show too little of a slow coordinate, so one that the drift holds has no limit."""
    widths, axes = RUNAWAY_WIDTH[equation.dim - 1] * np.ptp(x, axis=0), np.eye(equation.dim)
    for k, (low, high) in enumerate(zip(equation.domain.low, equation.domain.high, strict=True)):
        offsets = FAR * widths[k] * np.array([-1, 1])
        drift, noise = fields_at(equation, 0.0, x[0] + np.outer(offsets, axes[k]))
        is_held = np.isfinite([low, high]) | (-drift[:, k] * offsets > noise[:, k, k])
        widths[k] = np.inf if is_held.all() else widths[k]
    return widths


def _bulk(system: System, demand: Demand) -> Floats:
    """Returns the distance between the quartiles along each axis."""
    pairs = zip(demand.profiles, system.mesh.axes, strict=True)
    return np.array(
        [np.ptp(np.interp([0.25, 0.75], p.tails[0], a.points.ravel())) for p, a in pairs]
    )


def _errors(finer: Solved[Slab], coarser: Solved[Slab], gain: float) -> tuple[float, float]:
    gap = divergence(finer.mesh, finer.answer.values(0), coarser.mesh, coarser.answer.values(0))
    lost = finer.demand.leaks.sum() + ROUNDING
    return gap * gain + lost, gap * gain**CAUTION + lost
