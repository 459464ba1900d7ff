"""`first_passage` and `relaxation_rates`, which ask a grid for numbers that have no horizon."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import generator, precise
from driftwell.core.errors import SolveError, Status, warn_of_shortfall
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, require_sde
from driftwell.equations.paths.attractors import RUNS_OFF, attractors_of
from driftwell.grid.limits import Meter, Unresolved
from driftwell.grid.steady.passage import passage_on_grid
from driftwell.grid.steady.rates import rates_on_grid
from driftwell.grid.steady.refinement import Refined
from driftwell.solution.averages import Estimate
from driftwell.solution.passage import Passage
from driftwell.solving.arguments import (
    checked_names,
    require_autonomous,
    require_equation,
    require_grid_size,
)

MOST_RATES = 50


@precise()
def first_passage(
    problem: Equation,
    tol: float = 1e-3,
    max_time: float | None = None,
    *,
    names: Sequence[str] | None = None,
) -> Passage:
    """Returns the mean and variance of the time at which a path ends, and each wall's probability.

    It solves the backward equation, in up to three dimensions, so t1 is not used and a long time
    costs no more than a short one. For the time's density, see `Solution.exit_rate`.

    Args:
        problem: an equation with a wall that absorbs, or with killing that is not negative. It
            must not depend on time, or have an interaction.
        tol: the relative error that is wanted. It is far smaller where that costs little.
        max_time: seconds, compilation included.
        names: the variables' names.

    Warns:
        AccuracyWarning: if the run ends short of `tol`.
    """
    sde, meter = _linear(problem, "first_passage"), Meter(checks.seconds("max_time", max_time))
    tol, names = checks.positive("tol", tol), checked_names(sde, names)
    if not sde.loses_mass:
        raise ValueError(
            "first_passage needs a wall that absorbs, as in dw.Box(0, 1, walls='absorbing'), "
            "or a killing rate"
        )
    attractors = attractors_of(sde, generator(0))
    found, status = _judged(partial(passage_on_grid, sde, attractors, tol, meter), tol)
    mean, variance, *chances = map(float, found.best.answer.figures)
    killed, *sides = np.clip(chances, 0, 1)
    figures = mean, variance, np.reshape(sides, (-1, 2)), float(killed), found.estimate
    return Passage(*figures, status, tol, meter.elapsed, names)


@precise()
def relaxation_rates(
    problem: Equation,
    k: int = 4,
    tol: float = 1e-3,
    max_time: float | None = None,
    *,
    error_bar: bool = False,
) -> Any:
    """Returns the k slowest non-zero decay rates, slowest first, in up to three dimensions.

    They are complex if any of them oscillates, and each of a conjugate pair then counts as one.
    If mass is lost, the first is the rate at which it is in the end. t1 is not used.

    Args:
        problem: an equation with no dependence on time, no interaction and no negative killing.
        tol: the relative error that is wanted in each rate.
        max_time: seconds, compilation included.
        error_bar: whether to return an `Estimate`.

    Warns:
        AccuracyWarning: if the run ends short of `tol`.
    """
    sde, meter = _linear(problem, "relaxation_rates"), Meter(checks.seconds("max_time", max_time))
    k, tol = checks.count("k", k, 1, MOST_RATES), checks.positive("tol", tol)
    attractors = attractors_of(sde, generator(0))
    if attractors.runs_off and not sde.loses_mass:
        raise SolveError(RUNS_OFF)
    found = _judged(partial(rates_on_grid, sde, attractors, k, tol, meter), tol)[0]
    rates = found.best.answer if found.best.answer.imag.any() else found.best.answer.real
    return Estimate(rates, found.limit * np.abs(rates)) if error_bar else rates


def _linear(problem: Equation, purpose: str) -> DriftDiffusion:
    require_equation(problem)
    require_grid_size(problem, purpose)
    require_autonomous(problem, purpose)
    if problem.interacts:
        raise ValueError(f"{purpose} needs an equation with no interaction: use dw.solve")
    return require_sde(problem, purpose)


def _judged[Answer](
    refinement: Callable[[], Refined[Answer]], tol: float
) -> tuple[Refined[Answer], Status]:
    try:
        found = refinement()
    except Unresolved as cause:
        raise SolveError(f"on a grid, {cause}") from None
    if found.limit <= tol:
        return found, "converged"
    advice = "Raise max_time." if found.ended_by == "time_limit" else "More time would not help."
    warn_of_shortfall(
        f"status {found.ended_by!r}: reached an estimated relative error of {found.estimate:.2g}, "
        f"and at most about {found.limit:.2g}, against tol = {tol:.2g}. {advice}"
    )
    return found, found.ended_by
