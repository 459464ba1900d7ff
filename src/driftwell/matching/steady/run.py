"""Finds a steady log density: first by a ridge fit, and if that will not do by training."""

import math
from concurrent.futures import Executor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, to_host
from driftwell.core.threads import compiled_code_threads, serial_blas
from driftwell.distributions.population import Population
from driftwell.distributions.tempering import Proposal, log_mass_of
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.attractors import Attractors
from driftwell.equations.start import combined
from driftwell.matching.density.check import Check, checked
from driftwell.matching.density.effort import LEAST_ROUNDS
from driftwell.matching.density.frame import DensityFrame, fitted_frame
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import NODES
from driftwell.matching.density.queries import target_of
from driftwell.matching.density.trained_window import Record, TrainedWindow
from driftwell.matching.density.training import (
    ROUND_STEPS,
    Learner,
    LogDensity,
    WindowTask,
    train,
    training_rows,
)
from driftwell.matching.density.velocity_fit import VelocityFit
from driftwell.matching.density.window import DensityWindow
from driftwell.matching.error.ratios import CONFIDENCE
from driftwell.matching.steady.path import SteadyPath
from driftwell.matching.steady.ridge_fit import points_needed, ridge_fit
from driftwell.matching.steady.settling import settled
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.solution.error import SUSPECT_ESTIMATE, Error
from driftwell.solution.method import Outcome, Settings

# Training begins with this many rounds, and each later stage has this many times more.
FIRST_ROUNDS, GROWTH = 100, 3.0
IMITATING_ROUNDS = 30
# With no limit from the user, training takes at most this many rounds in all.
USUAL_MOST_ROUNDS = 4_000
TRAINING_POINTS = 2**14
# A check lasts this many relaxation times, within these many windows, on this many pairs of paths.
CHECKED_MEMORIES, CHECKED_WINDOWS, PAIRS = 1.5, (4, 48), 512
# The mass is measured to this share of the root of `tol`, and may take this share of the time.
MASS_PRECISION, MASS_SHARE = 1 / 7, 0.15
# A stored law keeps this many points for each dimension to draw from, and at least that many.
ANCHORS_PER_DIMENSION, LEAST_ANCHORS = 64, 1_024
UNMIXED = (
    "The weights of the wells cannot be trusted: simulated paths had not passed between them by "
    "the end."
)


class Candidate(NamedTuple):
    """A law that has been checked, with its estimated error and an upper limit on that."""

    limit: float
    estimate: float
    window: DensityWindow
    check: Check


class SteadyRun:
    """The state of one search for a steady law."""

    def __init__(self, equation: DriftDiffusion, settings: Settings) -> None:
        self._equation, self._settings, self._rng = equation, settings, settings.rng
        self._budget = Budget(settings.max_time, math.inf)
        self._best: Candidate | None = None

    def outcome(self, attractors: Attractors, network: Perceptron) -> Outcome:
        equation, budget = self._equation, self._budget
        with compiled_code_threads() as threads:
            self._threads: Executor = threads
            self._settings.report("simulating", None, None, None)
            with serial_blas():
                self._settled = settled(equation, attractors, budget, threads, self._rng)
                x = self._points(points_needed(equation.dim))
            plain = self._gaussian(network, x)
            if equation.domain.is_whole_space:
                self._settings.report("fitting", None, None, None)
                fit = ridge_fit(equation, plain, x, lambda: budget.share_used > 0.5, self._rng)
                self._offer(fit, x)
                plain = plain if self._is_met else self._imitating(plain, fit, x)
            is_short_of_time = self._train(plain)
            path = self._normalised()
        doubts = () if self._settled.has_mixed else (UNMIXED,)
        return Outcome(path, budget.steps, budget.status(is_short_of_time), None, doubts)

    @property
    def _is_met(self) -> bool:
        """Some of `tol` is left for the error in the mass."""
        return self._limit <= 0.8 * self._settings.tol

    @property
    def _limit(self) -> float:
        return self._best.limit if self._best else math.inf

    @property
    def _known_error(self) -> float | None:
        return self._best.limit if self._best else None

    def _points(self, n: int) -> Floats:
        self._settled = self._settled.later(self._equation, self._threads, self._rng)
        return self._settled.multiplied(n, self._equation, self._threads, self._rng).x

    def _gaussian(self, network: Perceptron, x: Floats) -> DensityWindow:
        domain, span = self._equation.domain, self._settled.span
        frame = fitted_frame(domain, NODES, np.array([x] * len(NODES)), np.ones(len(x)), None, None)
        assert frame is not None
        return DensityWindow(0.0, span, domain, DensityFrame.at_rest(*frame.at(1.0)), network)

    def _imitating(self, plain: DensityWindow, fit: DensityWindow, x: Floats) -> DensityWindow:
        """Labels from paths mean little while the law is far off, so the network first copies."""
        labels, ones = fit.host_log_density(1.0, x), np.ones(len(x))
        rows = training_rows(plain, np.ones(1), x[None], labels[None], ones)[0]
        learner = Learner.begin(plain.network, plain.domain)
        for done in range(IMITATING_ROUNDS):
            learner = learner.after_round(rows, done, IMITATING_ROUNDS, 1.0, self._rng)
        return to_host(learner.weights).in_window(plain).at_rest()

    def _train(self, window: DensityWindow) -> bool:
        """Trains in ever longer stages, and tells whether it was the time that ended them."""
        budget, rounds, optimiser = self._budget, FIRST_ROUNDS, None
        while not self._is_met:
            most = budget.steps_in_time(1, 1 - MASS_SHARE) / ROUND_STEPS
            if budget.is_open_ended:
                most = USUAL_MOST_ROUNDS - budget.steps / ROUND_STEPS
            if most < rounds / GROWTH / 2 and self._best:
                return not budget.is_open_ended
            # A stage takes all that is left, if no longer one could follow it.
            rounds = max(LEAST_ROUNDS, int(most if most < GROWTH * rounds else rounds))
            with serial_blas():
                task = self._task(window, self._points(TRAINING_POINTS), None)
                learner = self._stage(task, optimiser, rounds)
            window = to_host(learner.weights).in_window(window).at_rest()
            began, rounds, optimiser = budget.elapsed, int(GROWTH * rounds), learner.optimiser
            self._offer(window, task.ends.x)
            budget.reserved = budget.elapsed - began
            budget.begin_sweep(0)
        return False

    def _stage(self, task: WindowTask, optimiser: OptimiserState | None, rounds: int) -> Learner:
        first = Learner.begin(task.window.network, task.window.domain, optimiser)
        for done, learner in enumerate(train(task, first, rounds, self._threads, self._rng), 1):
            self._budget.record(ROUND_STEPS, begins_window=done == 1)
            self._settings.report("training", done / rounds, self._known_error, None)
            if done == rounds or self._budget.share_used > 1 - MASS_SHARE:
                return learner
        return first

    def _task(self, window: DensityWindow, x: Floats, before: LogDensity | None) -> WindowTask:
        points = Population(x, np.ones(len(x)))
        starts = points.enriched(window.host_log_density(1.0, x), len(x), self._rng)
        return WindowTask(self._equation, self._settled.stepping, window, before, starts, points)

    def _offer(self, window: DensityWindow, x: Floats) -> None:
        """Checks a law by following it through windows, until its error has all come to light."""
        memory, checks = self._settled.memory, list[Check]()
        task = self._task(window, x, partial(window.host_log_density, 1.0))
        self._settings.report("checking", None, self._known_error, None)
        with serial_blas():
            while len(checks) < np.clip(CHECKED_MEMORIES * memory, *CHECKED_WINDOWS):
                last = checks[-1] if checks else None
                checks.append(checked(task, last, PAIRS, self._threads, self._rng))
                # A law that is plainly too rough needs no exact figure, if training is to follow.
                is_rough = (
                    checks[-1].estimate
                    > max(10 * self._settings.tol, SUSPECT_ESTIMATE) + 3 * checks[-1].standard_error
                )
                if self._budget.share_used > 1 - MASS_SHARE / 2 or (is_rough and len(checks) >= 4):
                    break
        late = checks[len(checks) * 2 // 3 :]
        unseen = np.expm1(-len(checks) / memory) ** -2 if self._settled.has_mixed else 1
        estimate = unseen * np.mean([check.estimate for check in late])
        noise = (
            unseen * np.mean([check.standard_error for check in late]) / min(len(late), 2) ** 0.5
        )
        if not self._limit <= estimate + CONFIDENCE * noise:
            self._best = Candidate(estimate + CONFIDENCE * noise, estimate, window, checks[-1])

    def _normalised(self) -> SteadyPath:
        assert self._best is not None
        (limit, estimate, window, check), equation = self._best, self._equation
        self._settings.report("normalising", None, limit, None)
        with serial_blas():
            count = max(LEAST_ANCHORS, ANCHORS_PER_DIMENSION * equation.dim)
            x = self._points(4 * count)
            proposal, budget = Proposal(equation.domain, x), self._budget
            wanted = MASS_PRECISION**2 * max(self._settings.tol, estimate)
            given = target_of(window, 1.0), partial(window.host_log_density, 1.0), proposal, x
            log_mass, variance = log_mass_of(
                *given, wanted, lambda: budget.share_used > 0.95, self._threads, self._rng
            )
        window = window._replace(frame=window.frame.raised(-log_mass, -log_mass))
        anchors, stepping = window.to_z(1.0, x[:count]), self._settled.stepping
        record = Record(budget.steps // ROUND_STEPS, check.path_divergence, *stepping[1:])
        fit = cache(partial(VelocityFit.of, equation, window, anchors))
        # One measurement's error is all or nothing, so its typical size would often be too small.
        figures = estimate + 2 * variance, limit + 4.5 * variance
        estimates, limits = (combined(np.full(2, each), 1e-12) for each in figures)
        error = Error(np.array([0, window.end]), None, estimates, limits)
        trained = TrainedWindow(window, anchors, record, fit)
        return SteadyPath(equation.domain, error, (trained,), self._settings.tol, equation)
