"""`solve` checks its arguments, picks a method, runs it and has the outcome judged."""

import math
from collections.abc import Sequence
from typing import Any

from driftwell.core import checks
from driftwell.core.arrays import Seed, generator, precise
from driftwell.core.devices import agreed_seconds, on_devices
from driftwell.core.files import PathLike
from driftwell.core.interrupts import interruptible
from driftwell.core.progress import progress_bar
from driftwell.core.threads import serial_blas
from driftwell.equations.base import Equation
from driftwell.solution.method import Method, Settings
from driftwell.solution.solution import Solution
from driftwell.solving.arguments import (
    checked_method,
    checked_names,
    require_equation,
)
from driftwell.solving.verdict import judge, status_of


@precise()
def solve(
    problem: Equation,
    method: Method | None = None,
    tol: float = 1e-3,
    max_time: float | None = None,
    max_steps: int | None = None,
    seed: Seed = 0,
    progress: bool = True,
    *,
    names: Sequence[str] | None = None,
    checkpoint: PathLike | None = None,
    improve: Solution | None = None,
    devices: Any = None,
) -> Solution:
    """Solves an equation: by default on a grid if one suits, and else by velocity matching.

    Training goes in sweeps from the start to t1. If no further sweep fits the budget, the last one
    is trained further, unless there is an interaction.

    Args:
        problem: the equation, such as a `FokkerPlanck`.
        method: how to solve it, such as `NeuralODE()`. None picks one.
        tol: the KL divergence from the solution to the truth that is wanted, at the worst time.
        max_time: seconds, compilation included. A first sweep may take ten more.
        max_steps: training steps in all, which `NeuralDensity`'s first sweep may exceed. With
            neither limit, refining stops at 60,000, or for that method at 500,000.
        seed: an integer or a JAX key. A run that `max_time` does not cut short is reproducible.
        progress: whether to draw a progress bar on a terminal.
        names: the variables' names, for plots and files.
        checkpoint: a file that keeps the progress. The same call resumes from it.
        improve: an earlier solution of this problem to go on from, as `Solution.refine` does.
        devices: "all", JAX devices or a mesh, over which the training paths are split.

    Warns:
        AccuracyWarning: if the run ends short of `tol`.

    Raises:
        SolveError: if the run diverges or its result is unusable.
    """
    require_equation(problem)
    if improve is not None:
        _require_solution_of(problem, improve)
    method, names = checked_method(problem, method), checked_names(problem, names)
    tol = checks.positive("tol", tol)
    seconds = checks.seconds("max_time", max_time)
    steps = math.inf if max_steps is None else checks.count("max_steps", max_steps)

    with interruptible(), on_devices(devices), progress_bar(progress) as report, serial_blas():
        began = agreed_seconds()
        settings = Settings(
            tol, seconds, steps, generator(seed), report, names, checkpoint, improve
        )
        outcome = method.run(problem, settings)
        run = status_of(problem, outcome, tol), tol, outcome.steps, agreed_seconds() - began
    solution = (
        Solution(outcome.path, *run, names, problem, doubts=outcome.doubts, solver=solve)
        if outcome.path
        else None
    )
    return judge(problem, outcome, solution)


def _require_solution_of(problem: Equation, solution: object) -> None:
    if not (
        isinstance(solution, Solution)
        and solution.problem is not None
        and solution.problem.fingerprint() == problem.fingerprint()
    ):
        raise ValueError(f"improve must be a solution of this problem, found {solution!r:.80}")
    if not math.isclose(solution.t1, problem.t1):
        raise ValueError(f"the solution ends at t = {solution.t1:g}, before t1: solve anew")
