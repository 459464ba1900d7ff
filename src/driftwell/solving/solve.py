"""`solve`: checks what it is given, runs the sweeps, and judges the result."""

import math
from collections.abc import Sequence
from typing import Any

from driftwell.core import checks
from driftwell.core.arrays import Seed, generator, precise
from driftwell.core.devices import current_mesh, on_devices
from driftwell.core.errors import SolveError, warn_of_shortfall
from driftwell.core.files import PathLike
from driftwell.core.interrupts import interruptible
from driftwell.core.progress import progress_bar
from driftwell.core.threads import serial_blas
from driftwell.distributions.domains import Box
from driftwell.equations.base import Equation
from driftwell.equations.simulation import TooStiffError
from driftwell.matching.checkpoint import Checkpoint
from driftwell.matching.coupling_flow import CouplingFlow
from driftwell.matching.networks.field import InvertibleField
from driftwell.matching.neural_ode import NeuralODE
from driftwell.matching.refinement import CHECK_PATHS, CHECK_STEPS, SUSPECT_ESTIMATE, Refinement
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.method import Method
from driftwell.solution.solution import Solution

UNUSABLE_ESTIMATE, UNUSABLE_DISTANCE = 0.7, 0.2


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
    """Solves an equation by self-consistent velocity matching.

    Args:
        problem: the equation, such as a `FokkerPlanck`.
        method: the parametrisation. None picks one.
        tol: the KL divergence from the solution to the truth that is wanted, at the worst time.
        max_time: seconds, compilation included. A first sweep may take ten more.
        max_steps: training steps in all.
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
    if not isinstance(problem, Equation):
        raise ValueError(
            f"problem must be an equation such as dw.FokkerPlanck, found {problem!r:.80}"
        )
    if improve is not None and not _solves(improve, problem):
        raise ValueError(f"improve must be a solution of this problem, found {improve!r:.80}")
    if improve is not None and not math.isclose(improve.t1, problem.t1):
        raise ValueError(f"the solution ends at t = {improve.t1:g}, before t1: solve anew")
    method = _usual_method(improve) if method is None else method
    if not isinstance(method, Method):
        raise ValueError(f"method must be None or such as dw.NeuralODE(), found {method!r:.80}")
    if method.objective == "by_parts" and not problem.is_sde:
        raise ValueError(f"objective 'by_parts' needs an SDE, found {type(problem).__name__}")
    if method.objective == "by_parts" and isinstance(problem.domain, Box):
        raise ValueError("objective 'by_parts' leaves out the terms at walls, found a dw.Box")
    if problem.domain is not None and not method.takes_domains:
        raise ValueError("CouplingFlow needs all of R^d, found a domain: use dw.NeuralODE()")
    names = tuple(map(str, names or (f"x{i}" for i in range(problem.dim))))
    if len(set(names)) != problem.dim or len(names) != problem.dim:
        raise ValueError(f"names must be {problem.dim} different names, found {names}")
    tol = checks.positive("tol", tol)
    max_time = None if max_time is None else checks.positive("max_time", max_time)
    max_steps = None if max_steps is None else checks.count("max_steps", max_steps)

    with interruptible(), on_devices(devices), progress_bar(progress) as report, serial_blas():
        if (mesh := current_mesh()) and method.paths % mesh.size:
            raise ValueError(
                f"the method's paths must be a multiple of the {mesh.size} devices, "
                f"found {method.paths}"
            )
        budget, store = Budget(max_time, max_steps), Checkpoint(checkpoint, problem, method)
        run = Refinement(problem, method, tol, budget, generator(seed), report, names, store)
        solution = run.finish(improve)
    remarks = [*run.doubts, *_require_usable(solution, run.doubts)]
    if solution.status != "converged" or remarks:
        warn_of_shortfall(_shortfall(solution, remarks))
    return solution


def _solves(solution: Any, problem: Equation) -> bool:
    own = solution.problem if isinstance(solution, Solution) else None
    return own is not None and own.fingerprint() == problem.fingerprint()


def _usual_method(earlier: Solution | None) -> Method:
    windows = earlier.flow.windows if earlier else []
    invertible = any(isinstance(window.field, InvertibleField) for window in windows)
    return CouplingFlow() if invertible else NeuralODE()


def _require_usable(solution: Solution, doubts: list[str]) -> list[str]:
    """Holds a poor result against a simulation. Returns a remark if that could not be done."""
    estimate = solution.error.estimate
    fault = f"its estimated error is {estimate:.2g} nats" if estimate > UNUSABLE_ESTIMATE else None
    if not fault and estimate > SUSPECT_ESTIMATE and solution.problem and solution.problem.is_sde:
        try:
            check = solution._verify(CHECK_PATHS, generator(0), CHECK_STEPS)
        except TooStiffError as error:
            return [f"An error this large may hide a wrong result, and that is unchecked: {error}."]
        if check.distance > max(UNUSABLE_DISTANCE, check.noise):
            fault = f"it differs from a simulation by {check.distance:.2f} in probability"
    if fault:
        advice = " ".join(doubts) or _advice(solution)
        raise SolveError(f"the result is unusable: {fault}. {advice}", solution)
    return []


def _shortfall(solution: Solution, remarks: list[str]) -> str:
    error = solution.error
    bound = "" if error.kl_bound is None else f"KL bound {error.kl_bound:.2g}, "
    advice = [_advice(solution)] if error.figure > solution.tol else []
    return (
        f"status {solution.status!r}: reached {bound}estimated error {error.estimate:.2g}, "
        f"against tol = {solution.tol:.2g}. {' '.join(remarks + advice)}"
    )


def _advice(solution: Solution) -> str:
    if solution.status == "interrupted":
        return "Let the run go on for longer."
    if solution.status == "time_limit":
        return "Another sweep would not fit. Raise max_time, or tol."
    return "Allow more training with max_time or max_steps, shorten t1, or raise tol."
