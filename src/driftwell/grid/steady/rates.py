"""The slowest decay rates on a grid, which are eigenvalues of its operator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigs

from driftwell.core.arrays import Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.attractors import Attractors
from driftwell.grid.limits import Meter, Unresolved
from driftwell.grid.meshes.adaptation import Demand
from driftwell.grid.steady.pinned import PinnedSolver
from driftwell.grid.steady.refinement import Refined, Solved, levels_of, refined
from driftwell.grid.steady.system import System

# One search is right for rates up to this many times the slowest.
WIDEST_RANGE = 1e7
# Rounding allows a mode no better accuracy, and its rate's error is far smaller.
MODE_ACCURACY = 1e-7
# A search finds the eigenvalues nearest to zero: this many more than are wanted, and at most that.
SPARE, MOST_EIGENVALUES = 6, 160
# A smaller imaginary part, as a share of the rate, is the grid's error on a repeated rate.
REAL_SHARE = 1e-7
# A continuous spectrum shows only when the box changes, so each level widens it by this share.
BOX_MARGINS = 0.2, 0.05, 0.0

Complexes = NDArray[Any]


def rates_on_grid(
    equation: DriftDiffusion, attractors: Attractors, k: int, tol: float, meter: Meter
) -> Refined[Complexes]:
    """The errors are relative ones, of the worst of the k rates."""

    def solve(system: System, accuracy: float) -> tuple[Complexes, Demand]:
        solver, n = system.solver(), system.mesh.size
        steady = None if system.loses_mass else solver.steady()
        first = steady
        if first is None:
            first = solver.solve(solver.solve(system.mesh.masses.ravel()) / solver.longest_stay)
        demand = system.demand(first, system.stay(solver, first), accuracy)
        # No eigenvalue means anything before the law itself is resolved.
        if demand.excess > 100:
            return np.empty(0), demand
        if n < 2 * (k + SPARE):
            return np.empty(0), demand.with_excesses([np.array(100.0)] * system.mesh.dim)
        rates, modes = _slowest(system, solver, steady, k, _turning_rate(system, first))
        for y in (part for mode in modes.T for part in (mode.real, mode.imag) if part.any()):
            own = system.demand(y, 0.0, max(accuracy, MODE_ACCURACY))
            demand = demand.with_excesses([p.errors / own.allowed(p) for p in own.profiles])
            leaks = own.leaks * accuracy / own.accuracy
            demand = demand._replace(leaks=np.maximum(demand.leaks, leaks))
        return rates, demand

    return refined(
        levels_of(equation, attractors, solve, meter, BOX_MARGINS[equation.dim - 1]),
        _errors,
        tol,
        meter,
    )


def _turning_rate(system: System, y: Floats) -> float:
    """Returns about how fast the law's current takes mass round, which is zero in equilibrium."""
    mesh = system.mesh
    if mesh.dim == 1 and not mesh.axes[0].wraps:
        return 0.0
    (drift, noise), x, samples = system.fields, mesh.points, mesh.spread(system.values(y))
    slopes = mesh.interpolated(samples, x[:: (step := 1 + len(x) // 20_000)], gradient=True)
    drift, noise = drift[::step], noise[::step]
    current = drift * slopes[0, :, None] - (noise @ slopes[1:].T[:, :, None])[:, :, 0]
    sizes = mesh.weights.ravel()[::step]
    masses = sizes * np.abs(slopes[0])
    widths = np.sqrt(np.diag(np.atleast_2d(np.cov(x[::step].T, aweights=masses))))
    return float((sizes @ np.abs(current) / masses.sum() / widths).max())


def _slowest(
    system: System, solver: PinnedSolver, steady: Floats | None, k: int, turning: float
) -> tuple[Complexes, Complexes]:
    """A slow mode may oscillate fast, so the search widens until none could have been missed."""
    most, count, shift = min(MOST_EIGENVALUES, system.mesh.size // 2), k + SPARE, 0.0
    known: Complexes = np.empty(0)
    known_modes: Complexes = np.empty((system.mesh.size, 0))
    while True:
        rates, modes = _nearest(system, solver, steady, min(count, most), shift)
        is_lost = np.abs(rates + shift) > WIDEST_RANGE * np.abs(rates[0] + shift)
        if not shift and is_lost[:k].any():
            known, known_modes = rates[~is_lost], modes[:, ~is_lost]
            shift = system.crossing_rate(modes[:, 0].real) / 100
            solver, count = system.solver(shift), count + len(known)
            continue
        rates = np.r_[known, rates[len(known) :]]
        modes = np.c_[known_modes, modes[:, len(known) :]]
        rates = np.where(np.abs(rates.imag) > REAL_SHARE * np.abs(rates), rates, rates.real)
        order = np.lexsort((-rates.imag, rates.real))[:k]
        needed = np.hypot(rates[order[-1]].real, np.abs(rates[order].imag).max() + 1.5 * turning)
        if count >= most or np.abs(rates[-1]) >= needed or (is_lost.any() and not shift):
            return rates[order], modes[:, order]
        count *= 2


def _nearest(
    system: System, solver: PinnedSolver, steady: Floats | None, count: int, shift: float
) -> tuple[Complexes, Complexes]:
    """Returns the rates of the smallest size, and their modes. The steady law is left out."""
    # Ripples where there is no mass must not look large.
    units = np.sqrt(system.mesh.masses.ravel())

    def of_no_mass(y: Floats) -> Floats:
        return y if steady is None else y - y.sum() * steady

    def inverse(vector: Any) -> Floats:
        return of_no_mass(solver.solve(of_no_mass(units * vector))) / units

    first = inverse(np.random.default_rng(0).standard_normal(len(units)))
    scale = np.linalg.norm(first)
    operator = LinearOperator((len(units),) * 2, lambda v: inverse(v) / scale, dtype=float)
    values, vectors = eigs(operator, count, v0=first / scale, tol=1e-11)
    order = np.argsort(-np.abs(values))
    with np.errstate(divide="ignore", invalid="ignore"):
        return -1 / (scale * values[order]) - shift, units[:, None] * vectors[:, order]


def _errors(
    finer: Solved[Complexes], coarser: Solved[Complexes], gain: float
) -> tuple[float, float]:
    """Each rate is set beside the nearest of the others, since equal ones come in any order."""
    if not (len(finer.answer) and len(coarser.answer)):
        raise Unresolved("its slowest modes reach past any box, so it has no separate rates")
    rates, others = (each.answer.real + 1j * np.abs(each.answer.imag) for each in (finer, coarser))
    gaps = np.maximum(np.abs(rates[:, None] - others).min(1), np.abs(rates.real - others.real))
    gap = float((gaps / np.abs(rates)).max()) + 1e-11
    lost = finer.demand.leaks.sum()
    return gap * gain**0.5 + lost, gap * gain**0.25 + lost
