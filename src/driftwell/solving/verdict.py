"""The one place that decides whether a run has converged, fallen short or failed."""

import math

from driftwell.core import checks
from driftwell.core.arrays import generator
from driftwell.core.errors import SolveError, Status, warn_of_shortfall
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import as_sde
from driftwell.equations.paths.simulation import (
    QUICK_PATHS,
    QUICK_STEPS,
    TooStiffError,
    find_blow_up,
)
from driftwell.solution.error import SUSPECT_ESTIMATE
from driftwell.solution.law import Law
from driftwell.solution.method import Outcome, Settings
from driftwell.solution.path import ProbabilityPath
from driftwell.solution.result import Result
from driftwell.solution.solution import Solution
from driftwell.solution.verification import compare_with_simulation

# A result is unusable past this estimate in nats, or this gap in probability from a simulation.
UNUSABLE_ESTIMATE, UNUSABLE_DISTANCE = 0.7, 0.2
ADVICE = {
    "interrupted": "Let the run go on for longer.",
    "time_limit": "Raise max_time, or tol.",
    "stalled": "Allow more training with max_time or max_steps, shorten t1, or raise tol.",
}
STUCK = "More time would bring no gain. Raise tol, shorten t1, or try another method or width."
STEADY_ADVICE = ADVICE | {"stalled": "Raise tol, or try another method."}


def status_of(problem: Equation, outcome: Outcome, tol: float) -> Status:
    """A run has converged if it reached t1 within `tol`, and nothing puts that in doubt."""
    checks.choice("ended_by", outcome.ended_by, tuple(ADVICE))
    return _status(None if _failure(problem, outcome) else outcome.path, outcome, tol)


def _status(path: ProbabilityPath | None, outcome: Outcome, tol: float) -> Status:
    is_met = path is not None and path.error.figure <= tol and not outcome.doubts
    return "converged" if is_met else outcome.ended_by


def _failure(problem: Equation, outcome: Outcome) -> str | None:
    is_whole = outcome.path is not None and math.isclose(outcome.path.t1, problem.t1)
    return outcome.failure or (None if is_whole else "the method gave no reason")


def judge(problem: Equation, outcome: Outcome, solution: Solution | None) -> Solution:
    """Returns the solution, with a warning if it falls short, or raises SolveError."""
    if (failure := _failure(problem, outcome)) or solution is None:
        stop = f"stopped at t = {solution.t1 if solution else 0:.4g} of {problem.t1:.4g}"
        raise SolveError(find_blow_up(problem) or f"{stop}: {failure}", solution)
    remarks, advice = list(outcome.doubts), STUCK if outcome.is_stuck else ADVICE[outcome.ended_by]
    try:
        fault = _fault(problem, solution)
    except TooStiffError as cause:
        remarks += [f"An error this large may hide a wrong result, and that is unchecked: {cause}."]
        fault = None
    except SolveError as blow_up:
        raise SolveError(str(blow_up), solution) from None
    if fault:
        unusable = f"the result is unusable: {fault}. {' '.join(remarks) or advice}"
        raise SolveError(find_blow_up(problem) or unusable, solution)
    _warn_if_short(solution, remarks, advice)
    return solution


def judge_steady(problem: Equation, outcome: Outcome, settings: Settings, seconds: float) -> Law:
    """Returns the law at the path's last time, as `judge` returns a solution."""
    if (path := outcome.path) is None or outcome.failure:
        raise SolveError(f"no steady law was found: {outcome.failure}")
    run = _status(path, outcome, settings.tol), settings.tol, outcome.steps, seconds
    law = Law(path, *run, settings.names, problem, doubts=outcome.doubts, t=path.t1, is_steady=True)
    advice = STEADY_ADVICE[outcome.ended_by]
    if not law.error.estimate <= UNUSABLE_ESTIMATE:
        fault = f"its estimated error is {law.error.estimate:.2g} nats"
        raise SolveError(
            f"the result is unusable: {fault}. {' '.join(outcome.doubts) or advice}", law
        )
    _warn_if_short(law, list(outcome.doubts), advice)
    return law


def _warn_if_short(result: Result, remarks: list[str], advice: str) -> None:
    if result.status != "converged" or remarks:
        error = result.error
        bound = "" if error.kl_bound is None else f"KL bound {error.kl_bound:.2g}, "
        remarks = remarks + [advice] * (error.figure > result.tol)
        warn_of_shortfall(
            f"status {result.status!r}: reached {bound}estimated error {error.estimate:.2g}, "
            f"against tol = {result.tol:.2g}. {' '.join(remarks)}"
        )


def _fault(problem: Equation, solution: Solution) -> str | None:
    """Says why a result is unusable. One with a suspect estimate is held against a simulation."""
    estimate, sde = solution.error.estimate, as_sde(problem)
    if not estimate <= UNUSABLE_ESTIMATE:
        return f"its estimated error is {estimate:.2g} nats"
    if estimate > SUSPECT_ESTIMATE and sde:
        check = compare_with_simulation(solution, sde, QUICK_PATHS, generator(0), QUICK_STEPS)
        if check.distance > max(UNUSABLE_DISTANCE, check.noise):
            return f"it differs from a simulation by {check.distance:.2f} in probability"
    return None
