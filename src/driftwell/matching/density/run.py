"""Sweeps through time with ever more training, until `tol` is met or the budget is spent."""

import math

import numpy as np

from driftwell.core.threads import compiled_code_threads, serial_blas
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.first_step import start_of
from driftwell.equations.wells import Wells
from driftwell.matching.density.effort import FIRST_ROUNDS, FirstEffort, PlannedEffort
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.path import DensityPath
from driftwell.matching.density.planning import DensityPlanner, SweepFailure
from driftwell.matching.density.repair import Repair
from driftwell.matching.density.sweep import DensitySweeper, Swept, TooLittleTraining
from driftwell.matching.density.trained_window import TrainedWindow
from driftwell.matching.density.training import ROUND_STEPS, Learner
from driftwell.matching.driver import earlier_path, interruptible
from driftwell.matching.fit_windows import HURRYING, OUT_OF_TIME
from driftwell.matching.training.budget import Budget
from driftwell.matching.windows.change_search import ChangeSearch
from driftwell.solution.checkpoint import Checkpoint, Progress
from driftwell.solution.method import Method, Outcome, Settings

# A first sweep that diverges is tried again with these multiples of its rounds.
MULTIPLES = 1, 3, 9
# Checks see only the ends of windows, so repairs go on to this share of `tol` while they help.
MARGIN = 0.55


class DensityRun:
    """The state of one solve: the `best` whole sweep, and the `partial` one that is under way."""

    def __init__(self, equation: DriftDiffusion, method: Method, settings: Settings) -> None:
        self._equation, self._settings = equation, settings
        self._budget = Budget(settings.max_time, settings.max_steps)
        self._checkpoint = Checkpoint(equation, method, settings, self._budget)
        self._search = ChangeSearch(equation, settings.tol)
        finished, begun = (stored and stored[0] for stored in self._checkpoint.read())
        self.best: DensityPath | None = None
        self.partial = begun if isinstance(begun, DensityPath) else None
        self._failure: SweepFailure | None = None
        self._is_short_of_time = self._is_stuck = False
        for path in (earlier_path(settings, DensityPath), finished):
            if isinstance(path, DensityPath):
                self._offer(path.given(equation))

    def outcome(self, network: Perceptron, wells: Wells | None) -> Outcome:
        budget = self._budget
        with interruptible(budget, self._checkpoint, lambda: self.best is not None):
            if not self._is_met:
                self._sweep_until_tol(network, wells)
        status = budget.status(self._is_short_of_time)
        if not self.best:
            return Outcome(self.partial, budget.steps, status, str(self._failure))
        return Outcome(self.best, budget.steps, status, None, self._search.doubts, self._is_stuck)

    @property
    def _is_met(self) -> bool:
        return self.best is not None and self.best.error.figure <= self._settings.tol

    def _offer(self, path: DensityPath) -> None:
        if not self.best or path.error.figure < self.best.error.figure:
            self.best = path

    def _sweep_until_tol(self, network: Perceptron, wells: Wells | None) -> None:
        equation, budget = self._equation, self._budget
        tol, rng, report = self._settings.tol, self._settings.rng, self._settings.report
        start = start_of(equation, tol, may_unroll=False)
        planner = DensityPlanner(equation, start, start.draw(rng, 512), self._search, wells)
        # The start's first step depends on the tolerance.
        given = self.partial.trained if self.partial and self.partial.t0 == start.time else ()

        def reached(t: float) -> None:
            stage = HURRYING if budget.interrupted else "refining" if self.best else "first sweep"
            known = self.best or self.partial
            report(
                stage, planner.timeline.progress(t), known.error.figure if known else math.nan, None
            )

        with compiled_code_threads() as threads, serial_blas():
            threads.submit(Learner.begin(network, equation.domain).compile)
            shared = equation, start, tol, planner, network, budget, reached, threads, rng
            sweeper = DensitySweeper(*shared)
            last = None
            # A KL divergence hardly sees the thin layer at a wall, so no sweep is rough there.
            for multiple in () if self.best else MULTIPLES[equation.domain.has_walls :]:
                last = self._swept(sweeper, FirstEffort(multiple), given)
                given = ()
                if last or budget.exhausted or not isinstance(self._failure, TooLittleTraining):
                    break
            if self.best:
                self._refine(sweeper, last or Swept(self.best, []), given)

    def _refine(
        self, sweeper: DensitySweeper, last: Swept, given: tuple[TrainedWindow, ...]
    ) -> None:
        """Sweeps anew, unless a repair of the last sweep should do, or is all that fits."""
        budget, tol = self._budget, self._settings.tol
        is_stored = not last.checks and last.path.t0 == sweeper.start.time
        if is_stored and not PlannedEffort.after(last.path, budget, tol).is_worthwhile:
            # A repair needs the windows' checks, which are not stored.
            last = self._swept(sweeper, FirstEffort(MULTIPLES[-1]), last.path.trained) or last
        repairs_help = sweeps_finish = True
        while not (self._is_stuck or budget.exhausted):
            if self._is_met and not (repairs_help and last.path.error.figure > MARGIN * tol):
                return
            effort = PlannedEffort.after(last.path, budget, tol)
            repair = Repair.of(last, budget, tol) if last.checks else None
            self._is_short_of_time = effort.is_cut_short
            may_sweep = effort.is_worthwhile and sweeps_finish and not self._is_met
            if may_sweep and not (repair and repair.is_enough and repairs_help):
                found = self._swept(sweeper.after(last.path), effort, given)
                repairs_help, sweeps_finish = True, found is not None
                # Much more training must bring some gain.
                self._is_stuck = bool(found and effort.growth > 3 and not _is_better(found, last))
            elif repair and repair.rounds.any():
                found = repair.made(sweeper, last)
                repairs_help = _is_better(found, last)
                self._note(found.path)
            else:
                return
            last, given = found or last, ()

    def _swept(
        self,
        sweeper: DensitySweeper,
        effort: FirstEffort | PlannedEffort,
        given: tuple[TrainedWindow, ...],
    ) -> Swept | None:
        """Makes one sweep, and returns None if it does not reach t1."""
        budget, self.partial = self._budget, None
        budget.begin_sweep(FIRST_ROUNDS * ROUND_STEPS)
        try:
            for found in sweeper.sweep(effort, given):
                self._note(found.path)
                if found.path.t1 == self._equation.t1:
                    return found
                if budget.exhausted if self.best else budget.overdue:
                    raise SweepFailure(OUT_OF_TIME)
        except SweepFailure as failure:
            self._failure = failure
        return None

    def _note(self, path: DensityPath) -> None:
        self.partial = path
        if is_whole := path.t1 == self._equation.t1:
            self._offer(path)
        if not self._budget.exhausted:
            self._checkpoint.note(_progress(self.best), None if is_whole else _progress(path))


def _is_better(found: Swept, other: Swept) -> bool:
    return 1.2 * found.path.error.estimate < other.path.error.estimate


def _progress(path: DensityPath | None) -> Progress | None:
    if path is None:
        return None
    return (
        path,
        tuple(np.diff(path.error.times)),
        int(ROUND_STEPS * path.rounds / len(path.trained)),
    )
