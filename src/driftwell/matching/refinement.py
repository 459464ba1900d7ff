"""Sweeps through time with ever more training, until the error is within the tolerance."""

import numpy as np

from driftwell.core.arrays import generator
from driftwell.core.errors import SolveError, Status
from driftwell.core.interrupts import first_interrupt_calls
from driftwell.core.progress import Report
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.simulation import TooStiffError, simulate
from driftwell.equations.start import start_of
from driftwell.matching.checkpoint import Checkpoint
from driftwell.matching.error.growth import Growth
from driftwell.matching.error.residual_integral import Error
from driftwell.matching.error.reversal import reversal_bounds
from driftwell.matching.march import March
from driftwell.matching.track import Sweep
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.method import Method
from driftwell.solution.solution import Solution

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
CHECK_PATHS, CHECK_STEPS = 1_000, 20_000
HURRYING = "finishing roughly; Ctrl-C again to stop"


class Refinement:
    def __init__(
        self,
        problem: Equation,
        method: Method,
        tol: float,
        budget: Budget,
        rng: np.random.Generator,
        report: Report,
        names: tuple[str, ...],
        checkpoint: Checkpoint,
    ) -> None:
        self._problem, self._method, self._tol, self._names = problem, method, tol, names
        self._budget, self._rng, self._report, self._checkpoint = budget, rng, report, checkpoint
        self._start = start_of(problem, tol, may_unroll=method.steps is None)
        self._march = March(problem, method, self._start, tol, rng, budget, self._watch, self._keep)
        self._growth = Growth(problem)
        self._simulated = False

    def finish(self, earlier: Solution | None) -> Solution:
        budget, (finished, begun) = self._budget, self._checkpoint.read()
        for sweep in filter(None, (_as_sweep(earlier) if earlier else None, finished)):
            self._growth.add(sweep)
        # The start's first step depends on the tolerance.
        begun = begun if begun and begun.flow.start.time == self._start.time else None
        try:
            with first_interrupt_calls(budget.interrupt):
                self._refine(begun)
        except KeyboardInterrupt:
            if not self._sweeps:
                raise
            budget.interrupt()
        except SolveError as error:
            if not self._sweeps:
                partial = error.partial and self._solution(error.partial, budget.status)
                raise SolveError(self._blow_up() or str(error), partial) from None
        finally:
            self._checkpoint.flush()
        converged = self._is_met() and not self._march.coverage.doubt
        return self._solution(self._best(), "converged" if converged else budget.status)

    @property
    def doubts(self) -> list[str]:
        """Sentences on what the residual of a finished run does not show."""
        found = []
        if unseen := self._march.coverage.doubt:
            found.append(
                f"A short pulse may have gone unseen, since {unseen}. List the times at which the "
                "equation jumps in breakpoints=, or pass [] if there are none."
            )
        if not self._growth.is_measured:
            found.append(
                "An interaction can make errors grow, and the run ended before a further solve "
                "could measure that."
            )
        elif self._growth.dominates and not self._is_within_tol():
            found.append(
                "The interaction makes small errors grow, as near the onset of order: separate "
                "solves drift apart. Start further from an unstable state."
            )
        return found

    @property
    def _sweeps(self) -> list[Sweep]:
        return self._growth.sweeps

    def _is_met(self) -> bool:
        return self._growth.is_measured and self._is_within_tol()

    def _is_within_tol(self) -> bool:
        return bool(self._sweeps) and self._best().error.figure <= self._tol

    def _best(self) -> Sweep:
        # A bound that is too large to be of use is also too noisy to choose by.
        return min(
            self._sweeps, key=lambda s: (min(s.error.figure, SUSPECT_ESTIMATE), s.error.estimate)
        )

    def _refine(self, begun: Sweep | None) -> None:
        budget, earlier = self._budget, np.inf
        if self._is_met():
            return
        steps = begun.steps if begun else self._method.steps or FIRST_STEPS
        if self._sweeps and not begun and not self._method.steps:
            steps = max(self._next_steps(self._sweeps[-1]) or 0, self._sweeps[-1].steps)
        while True:
            sweep, begun = self._swept(steps, begun), None
            if sweep is None:
                return
            residual, hurried = sweep.error.estimate, budget.exhausted
            self._growth.add(self._tighten(sweep))
            if not hurried:
                self._keep(None)
            if budget.status != "stalled" or self._is_met() or self._method.steps:
                return
            if self._is_within_tol():
                # Only the growth of errors is in doubt, which a solve of the same effort shows.
                continue
            chosen = None if residual > earlier / 1.2 else self._next_steps(self._sweeps[-1])
            if chosen is None and self._growth.is_measured:
                return
            if chosen is None:
                earlier, steps = 0.0, FIRST_STEPS
            else:
                earlier, steps = residual if chosen >= 3 * steps else np.inf, chosen

    def _swept(self, steps: int, begun: Sweep | None) -> Sweep | None:
        """A sweep that diverges where an earlier one did not was unlucky, and gets another try."""
        guide = self._sweeps[-1] if self._sweeps else None
        self._budget.begin_sweep(steps)
        try:
            return self._march.sweep(guide, begun)
        except SolveError:
            if guide is None or self._budget.exhausted:
                raise
        self._budget.begin_sweep(max(steps // 2, guide.steps))
        return self._march.sweep(guide)

    def _next_steps(self, sweep: Sweep) -> int | None:
        """For each window of a further sweep. None if a better one cannot be afforded."""
        budget, steps, windows = self._budget, sweep.steps, sweep.windows_after(self._start.time)
        if not windows:
            return None
        in_time, in_steps = budget.affordable(windows + 1)
        if budget.is_open_ended:
            in_steps = (USUAL_MOST_STEPS - budget.steps) / (windows + 1)
        most = min(in_time, in_steps)
        if most < 1.5 * steps:
            budget.short_of_time = in_time < in_steps
            return None
        needed = steps * (2 * sweep.error.figure / self._tol) ** (1 / CONVERGENCE_ORDER)
        wanted = np.clip(needed, LEAST_GROWTH * steps, MOST_GROWTH * steps)
        # If one more sweep is all that fits, it gets everything that is left.
        chosen = min(needed, most) if needed > wanted and most < 4 * wanted else min(wanted, most)
        budget.short_of_time = chosen == in_time
        return int(chosen)

    def _tighten(self, sweep: Sweep) -> Sweep:
        problem, budget = self._problem, self._budget
        missed = sweep.error.figure > self._tol and not budget.interrupted
        if not missed or sweep.error.bounds is None or not isinstance(problem, DriftDiffusion):
            return sweep
        second = reversal_bounds(
            problem, sweep.flow, self._rng, lambda: budget.out_of_time or budget.interrupted
        )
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
        stage = HURRYING if self._budget.interrupted else f"sweep {len(self._sweeps) + 1}"
        self._report(stage, done, figure, self._budget.seconds_left())

    def _keep(self, begun: Sweep | None) -> None:
        sweeps = self._best() if self._sweeps else None, begun
        self._checkpoint.note(*(s and (s, self._solution(s, "interrupted")) for s in sweeps))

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
        run = self._tol, self._budget.steps, self._budget.elapsed
        return Solution(sweep.flow, status, sweep.error, *run, self._names, problem=self._problem)


def _as_sweep(solution: Solution) -> Sweep:
    windows = solution.flow.windows
    trained = sum(window.field is not None for window in windows)
    lengths = np.array([window.clock.end - window.clock.start for window in windows])
    # Its earlier sweeps had a small share of its steps.
    steps = max(FIRST_STEPS, int(0.8 * solution.steps / (trained + 1)))
    return Sweep(solution.flow, lengths, solution.error, steps)
