"""Sweeps through time with ever more training, until the error is within the tolerance."""

import warnings
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from driftwell.core import checks
from driftwell.core.arrays import Seed, generator, precise
from driftwell.core.domains import Box
from driftwell.core.errors import AccuracyWarning, SolveError, Status
from driftwell.core.progress import Report, progress_bar
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.simulation import TooStiffError, simulate
from driftwell.equations.start import start_of
from driftwell.matching.audit import Error
from driftwell.matching.budget import Budget
from driftwell.matching.flow import Flow
from driftwell.matching.march import March, Sweep
from driftwell.matching.method import Method
from driftwell.matching.neural_ode import NeuralODE
from driftwell.matching.reversal import reversal_bounds
from driftwell.matching.solution import Solution

# Steps a window in the first sweep: enough to place the windows and to give a usable answer.
FIRST_STEPS = 150
# The error falls about as steps^-CONVERGENCE_ORDER.
CONVERGENCE_ORDER = 1.5
LEAST_GROWTH, MOST_GROWTH = 2.0, 8.0
# With no limit from the user, no sweep after the first takes the total past this.
USUAL_MOST_STEPS = 60_000
# Past this estimate, simulated paths are checked for a blow-up, and the result against them.
SUSPECT_ESTIMATE = 0.05
# So is a first sweep that is heading for this many steps.
SUSPECT_STEPS = 8_000
UNUSABLE_ESTIMATE, UNUSABLE_DISTANCE = 0.7, 0.2
CHECK_PATHS, CHECK_STEPS = 1_000, 20_000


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
) -> Solution:
    """Solves an equation by self-consistent velocity matching.

    Args:
        problem: the equation, such as a `FokkerPlanck`.
        method: the parametrisation. None picks one.
        tol: the KL divergence from the solution to the truth that is wanted, at the worst time.
        max_time: seconds, compilation included.
        max_steps: training steps in all.
        seed: an integer or a JAX key. A run that `max_time` does not cut short is reproducible.
        progress: whether to draw a progress bar on a terminal.
        names: the variables' names, for plots and files.

    Warns:
        AccuracyWarning: if the run ends short of `tol`.

    Raises:
        SolveError: if the run diverges or its result is unusable.
    """
    if not isinstance(problem, Equation):
        raise ValueError(
            f"problem must be an equation such as dw.FokkerPlanck, found {problem!r:.80}"
        )
    method = NeuralODE() if method is None else method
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

    # The matrices are small, and idle BLAS threads spin on the cores that JAX needs.
    with progress_bar(progress) as report, threadpool_limits(1, "blas"):
        run = _Run(
            problem, method, tol, Budget(max_time, max_steps), generator(seed), report, names
        )
        solution = run.finish()
    _require_usable(solution)
    if solution.status != "converged":
        # The level skips the wrapper that `precise` puts around this function.
        warnings.warn(_shortfall(solution), AccuracyWarning, stacklevel=3)
    return solution


class _Run:
    def __init__(
        self,
        problem: Equation,
        method: Method,
        tol: float,
        budget: Budget,
        rng: np.random.Generator,
        report: Report,
        names: tuple[str, ...],
    ) -> None:
        self._problem, self._method, self._tol, self._names = problem, method, tol, names
        self._budget, self._rng, self._report = budget, rng, report
        self._start = start_of(problem, tol)
        self._march = March(problem, method, self._start, tol, rng, budget, self._watch)
        self._sweeps: list[Sweep] = []
        self._simulated = False

    def finish(self) -> Solution:
        try:
            status = self._refine()
        except KeyboardInterrupt:
            if not self._sweeps:
                raise
            status = "interrupted"
        except SolveError as error:
            if not self._sweeps:
                partial = error.partial and self._solution(error.partial, "stalled")
                raise SolveError(self._blow_up() or str(error), partial) from None
            status = "stalled"
        # A bound that is too large to be of use is also too noisy to choose by.
        best = min(
            self._sweeps, key=lambda s: (min(s.error.figure, SUSPECT_ESTIMATE), s.error.estimate)
        )
        return self._solution(best, "converged" if best.error.figure <= self._tol else status)

    def _refine(self) -> Status:
        budget, steps, earlier = self._budget, self._method.steps or FIRST_STEPS, np.inf
        while True:
            budget.begin_sweep(steps)
            sweep = self._march.sweep(self._sweeps[-1] if self._sweeps else None)
            if sweep is not None:
                residual = sweep.error.estimate
                self._sweeps.append(sweep)
                sweep = self._sweeps[-1] = self._tighten(sweep)
            if budget.interrupted:
                return "interrupted"
            if sweep is None or budget.short_of_time:
                return "time_limit"
            windows = sweep.windows_after(self._start.time)
            if sweep.error.figure <= self._tol or self._method.steps or not windows:
                return "stalled"
            if residual > earlier / 1.2:
                return "stalled"
            in_time, in_steps = budget.affordable(windows + 1)
            if budget.is_open_ended:
                in_steps = (USUAL_MOST_STEPS - budget.steps) / (windows + 1)
            most = min(in_time, in_steps)
            if most < 1.5 * steps:
                return "time_limit" if in_time < in_steps else "stalled"
            needed = steps * (2 * sweep.error.figure / self._tol) ** (1 / CONVERGENCE_ORDER)
            wanted = np.clip(needed, LEAST_GROWTH * steps, MOST_GROWTH * steps)
            # If one more sweep is all that fits, it gets everything that is left.
            chosen = (
                min(needed, most) if needed > wanted and most < 4 * wanted else min(wanted, most)
            )
            budget.short_of_time = chosen == in_time
            earlier = residual if chosen >= 3 * steps else np.inf
            steps = int(chosen)

    def _tighten(self, sweep: Sweep) -> Sweep:
        problem, budget = self._problem, self._budget
        missed = sweep.error.figure > self._tol and not budget.interrupted
        if not missed or sweep.error.bounds is None or not isinstance(problem, DriftDiffusion):
            return sweep
        flow = Flow(self._start, sweep.windows)
        second = reversal_bounds(problem, flow, self._rng, lambda: budget.out_of_time)
        if second is None:
            return sweep
        # Distances between laws add up as square roots of KL divergences.
        bounds = (np.sqrt(second[1]) + np.sqrt(self._start.error)) ** 2
        return sweep._replace(error=sweep.error.tightened(second[0], bounds))

    def _watch(self, t: float, error: Error) -> None:
        done = self._march.timeline.progress(t)
        crawling = not self._sweeps and self._budget.steps > SUSPECT_STEPS * max(done, 0.2)
        if (crawling or error.estimate > SUSPECT_ESTIMATE) and (cause := self._blow_up()):
            raise SolveError(cause)
        figure = min(sweep.error.figure for sweep in self._sweeps) if self._sweeps else error.figure
        self._report(f"sweep {len(self._sweeps) + 1}", done, figure, self._budget.seconds_left())

    def _blow_up(self) -> str | None:
        """Simulates once, to tell an equation with no solution from one that is merely hard."""
        problem = self._problem
        if self._simulated or not (isinstance(problem, DriftDiffusion) and problem.is_sde):
            return None
        self._simulated = True
        try:
            simulate(problem, np.array([problem.t1]), CHECK_PATHS, generator(0), CHECK_STEPS)
        except TooStiffError:
            return None
        except SolveError as error:
            return str(error)
        return None

    def _solution(self, sweep: Sweep, status: Status) -> Solution:
        flow, budget = Flow(self._start, sweep.windows), self._budget
        run = self._tol, budget.steps, budget.elapsed
        return Solution(flow, status, sweep.error, *run, self._names, problem=self._problem)


def _require_usable(solution: Solution) -> None:
    estimate = solution.error.estimate
    fault = f"its estimated error is {estimate:.2g} nats" if estimate > UNUSABLE_ESTIMATE else None
    if not fault and estimate > SUSPECT_ESTIMATE and solution.problem and solution.problem.is_sde:
        try:
            distance = solution._verify(CHECK_PATHS, 0, CHECK_STEPS).distance
        except TooStiffError:
            distance = 0.0
        if distance > UNUSABLE_DISTANCE:
            fault = f"it differs from a simulation by {distance:.2f} in probability"
    if fault:
        raise SolveError(f"the result is unusable: {fault}. {_advice(solution)}", solution)


def _shortfall(solution: Solution) -> str:
    error = solution.error
    bound = "" if error.kl_bound is None else f"KL bound {error.kl_bound:.2g}, "
    return (
        f"status {solution.status!r}: reached {bound}estimated error {error.estimate:.2g}, "
        f"against tol = {solution.tol:.2g}. {_advice(solution)}"
    )


def _advice(solution: Solution) -> str:
    if solution.status == "interrupted":
        return "Let the run go on for longer."
    if solution.status == "time_limit":
        return "Raise max_time, or tol."
    return "Allow more training with max_time or max_steps, shorten t1, or raise tol."
