"""One sweep, which trains a log density for each time window in turn."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng, to_host
from driftwell.distributions.population import Population
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.start import Start
from driftwell.matching.density.check import Check, checked, error_of, least_pairs, mass_variances
from driftwell.matching.density.effort import LEAST_ROUNDS, FirstEffort, PlannedEffort
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.normalisation import normalised
from driftwell.matching.density.path import DensityPath
from driftwell.matching.density.paths import BLOCK
from driftwell.matching.density.planning import DensityPlanner, SweepFailure
from driftwell.matching.density.trained_window import Record, TrainedWindow
from driftwell.matching.density.training import ROUND_STEPS, Learner, LogDensity, WindowTask, train
from driftwell.matching.density.velocity_fit import VelocityFit
from driftwell.matching.density.window import DensityWindow
from driftwell.matching.fit_windows import DIVERGED_ESTIMATE
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.matching.windows.timeline import MOST_WINDOWS

# Few points leave noise in the frames, which only a long training would notice.
POINTS_PER_ROUND, LEAST_POINTS, MOST_POINTS = 256, 2**12, 2**15
# In many dimensions that noise is large, unless each entry of the covariance has so many points.
POINTS_PER_COVARIANCE = 3
ANCHORS = 1_024
# A window is checked on this many pairs of paths for each round of its training, within limits.
PAIRS_PER_ROUND, LEAST_PAIRS, MOST_PAIRS = 32, 512, 4_096
# A window gets at most this many further tries.
MOST_RETRIES = 3
# A window that goes astray is halved, and each later one may be this much longer again.
RELAXATION = 1.2


class TooLittleTraining(SweepFailure):
    """The error has grown so large that only a sweep with more training could help."""


class Swept(NamedTuple):
    """A sweep's path so far, and its windows' checks. A path from a file comes with none."""

    path: DensityPath
    checks: list[Check]


class DensitySweeper(NamedTuple):
    """What all sweeps of one solve share. `report` takes the time that a sweep has reached."""

    equation: DriftDiffusion
    start: Start
    start_tol: float
    planner: DensityPlanner
    first_network: Perceptron
    budget: Budget
    report: Callable[[float], None]
    threads: Executor
    rng: Rng

    def sweep(
        self, effort: FirstEffort | PlannedEffort, given: tuple[TrainedWindow, ...]
    ) -> Iterator[Swept]:
        """Yields what it has after each window, up to t1. `given` windows are only checked."""
        equation, start, _, planner, network, _, _, threads, rng = self
        checks, trained = list[Check](), list[TrainedWindow]()
        points, optimiser, longest = self.first_points(), None, np.inf
        before: LogDensity = start.log_density
        size = self.points_for(0) if effort.is_rough([]) else MOST_POINTS
        while not trained or trained[-1].window.end < equation.t1:
            starts, is_rough = points.enriched(before(points.x), size, rng), effort.is_rough(checks)
            last = trained[-1].window if trained else None
            network = last.network if last else network
            plan = partial(planner.next_task, last, network, before, starts, threads, rng, is_rough)
            attempt = partial(self.attempt, checks[-1] if checks else None, is_rough)
            if len(trained) < len(given):
                window, _, (taken, *_), _ = given[len(trained)]
                task = planner.task_for(window, before, starts, threads, rng)
                check = attempt(task, None, taken, 0)[0]
            else:
                longest *= RELAXATION
                task = plan(min(longest, effort.longest(last.end if last else start.time)))
                rounds = effort.rounds(task, checks, self.budget)
                check, reached, taken = attempt(task, optimiser, 0, max(LEAST_ROUNDS, rounds))
                for _ in range(MOST_RETRIES):
                    rounds = effort.further_rounds(task, check, checks, self.budget)
                    if rounds < LEAST_ROUNDS or self.budget.exhausted:
                        break
                    if check.is_astray(checks):
                        task, taken = plan(longest := (task.window.end - task.window.start) / 2), 0
                    else:
                        task, optimiser = task._replace(window=check.window), reached
                    check, reached, taken = attempt(task, optimiser, taken, rounds)
                optimiser = reached
            if not check.estimate < DIVERGED_ESTIMATE:
                cause = f"with an estimated error of {check.estimate:.2g} nats"
                raise TooLittleTraining(f"the solution diverged, {cause}")
            checks.append(check)
            trained.append(self.kept(task, check, taken))
            yield self.result(trained, checks)

            if len(trained) >= MOST_WINDOWS:
                raise SweepFailure(f"that took the limit of {MOST_WINDOWS:,} windows; shorten t1")
            points, size = task.ends, self.points_for(taken)
            before = partial(check.window.host_log_density, 1.0)

    def after(self, last: DensityPath) -> DensitySweeper:
        """Features that have been through a whole sweep learn any of its laws much faster."""
        network = self.first_network.with_features_of(last.trained[-1].window.network)
        return self._replace(first_network=network)

    def first_points(self) -> Population:
        return Population(self.start.draw(self.rng, MOST_POINTS), np.ones(MOST_POINTS))

    def points_for(self, rounds: float) -> int:
        """Returns how many points a window of so many rounds starts from."""
        least = max(LEAST_POINTS, POINTS_PER_COVARIANCE * self.equation.dim**2 // BLOCK * BLOCK)
        return int(min(max(POINTS_PER_ROUND * rounds, least), MOST_POINTS))

    def kept(self, task: WindowTask, check: Check, rounds: int) -> TrainedWindow:
        window, anchors = check.window, _anchors(check.window, task)
        record = Record(rounds, check.path_divergence, *task.stepping[1:])
        fit = cache(partial(VelocityFit.of, self.equation, window, anchors))
        return TrainedWindow(window, anchors, record, fit)

    def result(self, trained: list[TrainedWindow], checks: list[Check]) -> Swept:
        """Joins the windows into a path, and measures its mass if it is whole."""
        equation, variances = self.equation, mass_variances(checks)
        if trained[-1].window.end >= equation.t1:
            trained, variances = normalised(trained, variances, self.threads, self.rng)
        error = error_of(self.start, checks, variances)
        path = DensityPath(equation.domain, error, tuple(trained), self.start_tol, equation)
        return Swept(path, list(checks))

    def attempt(
        self,
        last: Check | None,
        is_rough: bool,
        task: WindowTask,
        optimiser: OptimiserState | None,
        earlier_rounds: int,
        rounds: float,
    ) -> tuple[Check, OptimiserState, int]:
        """Trains a window and checks it. It also returns all the rounds that the window has had."""
        budget, done = self.budget, 0
        learner = Learner.begin(task.window.network, task.window.domain, optimiser)
        rounds = round(min(rounds, LEAST_ROUNDS) if budget.exhausted else rounds)
        for reached in train(task, learner, rounds, self.threads, self.rng):
            learner, done = reached, done + 1
            budget.record(ROUND_STEPS, begins_window=done == 1)
            self.report(float(task.window.time(done / rounds)))
            if budget.exhausted and done >= LEAST_ROUNDS:
                break
        task = task._replace(window=to_host(learner.weights).in_window(task.window))
        taken = int(earlier_rounds) + done
        pairs = np.clip(PAIRS_PER_ROUND * taken, 0 if is_rough else LEAST_PAIRS, MOST_PAIRS)
        pairs = int(max(0 if budget.exhausted else pairs, least_pairs(task.window)))
        pairs -= pairs % BLOCK
        return checked(task, last, pairs, self.threads, self.rng), learner.optimiser, taken


def _anchors(window: DensityWindow, task: WindowTask) -> Floats:
    """Takes half from each end of the window."""
    ends = enumerate((task.starts.x, task.ends.x))
    return np.concatenate([window.to_z(float(s), x[: ANCHORS // 2]) for s, x in ends])
