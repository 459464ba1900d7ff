"""`stationary` picks a way to the steady law, runs it and has the outcome judged."""

import math
from collections.abc import Sequence

from driftwell.core import checks
from driftwell.core.arrays import Seed, generator, precise
from driftwell.core.devices import agreed_seconds
from driftwell.core.errors import SolveError
from driftwell.core.interrupts import interruptible
from driftwell.core.progress import progress_bar
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, as_sde
from driftwell.equations.paths.attractors import RUNS_OFF, Attractors, attractors_of
from driftwell.grid.limits import MOST_DIMENSIONS, WORK_A_SECOND, Meter, Unresolved
from driftwell.grid.method import Grid
from driftwell.grid.steady.law import steady_on_grid
from driftwell.matching.neural_density import NeuralDensity
from driftwell.solution.law import Law
from driftwell.solution.method import Method, Outcome, Settings
from driftwell.solving.arguments import (
    checked_method,
    checked_names,
    require_autonomous,
    require_equation,
    require_grid_size,
)
from driftwell.solving.choice import Automatic
from driftwell.solving.relaxation import relaxed
from driftwell.solving.verdict import judge_steady

# A grid gets about so many seconds for a first answer. In 3-D a network may be quicker.
GRID_PATIENCE = 60.0, 60.0, 20.0


@precise()
def stationary(
    problem: Equation,
    method: Method | None = None,
    tol: float = 1e-3,
    max_time: float | None = None,
    seed: Seed = 0,
    progress: bool = True,
    *,
    names: Sequence[str] | None = None,
) -> Law:
    """Returns the steady law. t1 is not used.

    With an interaction there may be several, and it is the one to which the start leads.

    Args:
        problem: an equation that does not depend on time, and loses no mass.
        method: `Grid()` makes one linear solve, and `NeuralDensity()` trains a log density. None
            takes the first of them that applies. Any other follows the law until it is at rest.
        tol: the KL divergence from the result to the truth that is wanted.
        max_time: seconds, compilation included.
        seed: an integer or a JAX key. A run that `max_time` does not cut short is reproducible.
        progress: whether to draw a progress bar on a terminal.
        names: the variables' names, for plots and files.

    Warns:
        AccuracyWarning: if the run ends short of `tol`, or the wells' weights are in doubt.

    Raises:
        SolveError: if the mass runs off or never comes to rest, or the result is unusable.
    """
    require_equation(problem)
    require_autonomous(problem, "stationary")
    if problem.loses_mass:
        raise ValueError(
            "the equation has no steady law, since it loses mass: see dw.first_passage and "
            "dw.relaxation_rates"
        )
    method, names = checked_method(problem, method), checked_names(problem, names)
    tol, seconds = checks.positive("tol", tol), checks.seconds("max_time", max_time)
    with interruptible(), progress_bar(progress) as report:
        began = agreed_seconds()
        settings = Settings(tol, seconds, math.inf, generator(seed), report, names, None, None)
        outcome = _steady(problem, method, settings)
        return judge_steady(problem, outcome, settings, agreed_seconds() - began)


def _steady(problem: Equation, method: Method, settings: Settings) -> Outcome:
    sde, meter = as_sde(problem), Meter(settings.max_time)
    if not sde or sde.interacts or not isinstance(method, Automatic | Grid | NeuralDensity):
        return relaxed(problem, method, settings)
    if isinstance(method, Grid):
        require_grid_size(sde, "Grid")
    if not any(sde.terms_at_start()[1]["diffusion"].flat) and not sde.diffusion.depends_on_state:
        raise ValueError("stationary needs noise: with none, the law has no steady density")
    if (attractors := attractors_of(sde, settings.rng)).runs_off:
        raise SolveError(RUNS_OFF)
    failed = None
    if sde.dim <= MOST_DIMENSIONS and not isinstance(method, NeuralDensity):
        if isinstance(method, Automatic):
            meter.most_work = WORK_A_SECOND * min(GRID_PATIENCE[sde.dim - 1], settings.max_time / 2)
        failed = _on_grid(sde, attractors, settings, meter)
        if failed.path or isinstance(method, Grid) or meter.elapsed > settings.max_time:
            return failed
    trainer = method if isinstance(method, NeuralDensity) else NeuralDensity()
    rest = settings._replace(max_time=settings.max_time - meter.elapsed)
    return trainer.steady(sde, attractors, rest)


def _on_grid(
    sde: DriftDiffusion, attractors: Attractors, settings: Settings, meter: Meter
) -> Outcome:
    settings.report("on a grid", None, None, None)
    try:
        return steady_on_grid(sde, attractors, settings.tol, meter)
    except Unresolved as cause:
        return Outcome(None, failure=f"on a grid, {cause}")
