"""The moments of the exit time, and where paths exit, from the backward equation on a grid."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.core.errors import LEAST_CHANCE
from driftwell.distributions.cubature import Rule, cubature
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.attractors import Attractors
from driftwell.grid.limits import Meter
from driftwell.grid.meshes.adaptation import Demand, highest_terms
from driftwell.grid.meshes.mesh import sums_along
from driftwell.grid.steady.refinement import MOST_GROWTH, Refined, Solved, levels_of, refined
from driftwell.grid.steady.system import System

# A moment is infinite if this share of it comes from paths that leave even the largest box.
INFINITE_SHARE = 0.01
# Averages over the start take so many points along a coordinate, in each dimension.
START_POINTS = 300, 90, 24


class Exit(NamedTuple):
    """How paths from the start end.

    Attributes:
        figures: the time's mean and variance, the chance of being killed, and that of each side.
        doubt: the relative error from the box, and from averaging over the start.
    """

    figures: Floats
    doubt: float


def passage_on_grid(
    equation: DriftDiffusion, attractors: Attractors, tol: float, meter: Meter
) -> Refined[Exit]:
    """The errors are relative ones, of the worst figure."""
    count, fold = START_POINTS[equation.dim - 1], equation.domain.fold
    rules = [cubature(equation.initial, n) for n in (count, 2 * count // 3)]
    rules = [(fold(x[weights > 1e-20]), weights[weights > 1e-20]) for x, weights in rules]

    def solve(system: System, accuracy: float) -> tuple[Exit, Demand]:
        solver, mesh, (x, weights) = system.solver(), system.mesh, rules[0]
        mean = solver.solve_backward(-np.ones(mesh.size))
        unit = np.abs(mean).max()
        ends = [solver.solve_backward(-row) for row in (system.killing, *system.exits.toarray())]
        chances = np.array(ends) + np.r_[[0 * mean], system.on_walls.toarray()]
        functions = np.r_[[mean / unit, solver.solve_backward(-2 * mean / unit) / unit], chances]

        # The time that is spent at each unknown, weighted by ever higher powers of the time.
        y, occupations, shares = np.bincount(system.nodes_near(x), weights, mesh.size), [], []
        for _ in range(3):
            y = solver.solve(-y)
            shares.append(abs(system.leaks @ y))
            occupations.append(y)
            y = y / (stay := np.abs(y).sum())
        demand = system.demand(y, max(stay, system.stay(solver, y)), accuracy)
        demand = _with_backward(demand, system, functions, occupations[0])
        outside = [weights @ (x < mesh.ends[:, 0]), weights @ (x > mesh.ends[:, 1])]
        demand = demand._replace(leaks=demand.leaks + np.transpose(outside))

        is_infinite = np.maximum.accumulate(shares[1:]) > INFINITE_SHARE
        figures, others = (_averaged(system, functions, rule, unit, is_infinite) for rule in rules)
        lost = min(shares[0], 10 / MOST_GROWTH[mesh.dim - 1]) + 10 * (shares[1:] @ ~is_infinite)
        return Exit(figures, lost + _gap(figures, others)), demand

    return refined(levels_of(equation, attractors, solve, meter), _errors, tol, meter)


def _averaged(
    system: System, functions: Floats, rule: Rule, unit: float, is_infinite: Array
) -> Floats:
    mesh, (x, weights) = system.mesh, rule
    samples = np.stack([mesh.spread(each.reshape(mesh.shape)) for each in functions], -1)
    mean, square, *chances = weights @ mesh.interpolated(samples, x)
    with np.errstate(over="ignore"):
        moments = np.where(is_infinite, np.inf, [unit * mean, unit * (square - mean**2) * unit])
    return np.r_[moments, chances]


def _with_backward(demand: Demand, system: System, functions: Floats, occupation: Floats) -> Demand:
    """An element's error in a function of the start counts as often as paths cross it, or once."""
    mesh, (drift, noise), excesses = system.mesh, system.fields, []
    times = np.abs(mesh.spread(system.values(occupation))) * mesh.weights
    # Far from the start, a mean time can be much longer than any that matters.
    sizes = np.abs(functions @ np.abs(occupation)) / np.abs(occupation).sum()
    functions = functions / np.where(np.arange(len(sizes)) < 2, sizes, 1)[:, None]
    for k, axis in enumerate(mesh.axes):
        shape = *axis.index.shape, -1
        spent = np.moveaxis(times, k, 0).reshape(shape)
        pulls, spreads = (
            sums_along(k, times * np.resize(np.abs(part), times.shape)).reshape(shape).sum((1, 2))
            for part in (drift[:, k], noise[:, k, k])
        )
        crossings = (pulls + np.pi**2 * spreads / axis.widths) / axis.widths
        shares = spent.sum(1) / (spent.sum((1, 2))[:, None] + 1e-300)
        terms = (
            highest_terms(mesh, k, mesh.spread(each.reshape(mesh.shape))) for each in functions
        )
        errors = np.max([(each * shares).sum(1) for each in terms], 0) * crossings.clip(max=1)
        excesses.append(errors / demand.accuracy)
    return demand.with_excesses(excesses)


def _gap(figures: Floats, others: Floats) -> float:
    sizes = np.abs(figures) + LEAST_CHANCE * (np.arange(len(figures)) >= 2)
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(figures - others) / sizes, nan=1, posinf=1)
    return float(gaps[figures != others].max(initial=0))


def _errors(finer: Solved[Exit], coarser: Solved[Exit], gain: float) -> tuple[float, float]:
    gap, doubt = _gap(finer.answer.figures, coarser.answer.figures), finer.answer.doubt + 1e-12
    return gap * gain**0.5 + doubt, gap * gain**0.25 + doubt
