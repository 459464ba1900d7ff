"""Chooses each window's span of time, its frame, and the step of its simulations."""

from concurrent.futures import Executor
from functools import partial

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng, slices
from driftwell.core.jumps import find_jump
from driftwell.distributions.base import Gaussian
from driftwell.distributions.population import Population
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.rates import drift_at, drift_rates, mixing_rate
from driftwell.equations.start import Start
from driftwell.equations.wells import Wells
from driftwell.matching.density.frame import DensityFrame, Registration, fitted_frame
from driftwell.matching.density.moments import followed_moments
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import (
    BLOCK,
    INTERVALS,
    NODES,
    Stepping,
    node_times,
    simulated,
)
from driftwell.matching.density.queries import first_shape_of
from driftwell.matching.density.registration import can_register, registered
from driftwell.matching.density.training import LogDensity, WindowTask
from driftwell.matching.density.well_features import WellFeatures
from driftwell.matching.density.window import DensityWindow
from driftwell.matching.fit_windows import LONGEST_TRAVEL
from driftwell.matching.frame import PathPoints, TimeSpan
from driftwell.matching.paths.points import WeightedPoints
from driftwell.matching.paths.window import Window
from driftwell.matching.windows.change_search import ChangeSearch, Cut
from driftwell.matching.windows.timeline import Timeline
from driftwell.matching.windows.whitening import whitening_frame

# A window spans at most this many e-folds of the time since the start.
LONGEST_WARP = 0.4
# A step is this share of the fastest time scale. Contacts with a wall need some steps to show.
COURANT, LEAST_STEPS_AT_WALLS, MOST_STEPS = 0.3, 6, 400
# The start changes this much faster than it mixes, without walls and with them: a start that does
# not fit the walls forms a boundary layer.
START_HASTE = 3.0, 20.0
# A window lasts between these many mixing times. A path's few times would not resolve more.
MIXING = 0.3, 3.0
# Within those limits, the log density changes by about this much in the frame.
USUAL_CHANGE = 0.25
# A law is slow if it changes by less than this in the longest window, in a frame at rest.
SLOW_CHANGE = 0.4
# Its frame moves only to gain this many nats. Training makes smaller changes, and adds no noise.
LEAST_GAIN = 0.3
# A window's first guess goes on changing at this share of the last window's rate.
EXTRAPOLATION = 0.5
# A rough sweep's windows hold this much more change.
ROUGH_STRETCH = 1.7


class SweepFailure(Exception):
    """The sweep cannot go on. The message is a clause that says why."""


def _paces(last: DensityWindow, x: Floats) -> Floats:
    """Returns how fast the log density changed at points x, in the last frame and at rest."""
    inputs = last.inputs(1.0, x)
    in_frame = last.shape(1.0, inputs) - last.shape(0.0, inputs)
    at_rest = last.log_density(1.0, x) - last.log_density(0.0, x)
    return np.abs([in_frame, at_rest]).mean(1) / (last.end - last.start)


def _exact_frame(start: Start) -> DensityFrame | None:
    """Whitens a Gaussian start. In many dimensions its draws would leave a large error."""
    law, *others = start.components
    if others or not isinstance(law, Gaussian):
        return None
    whitener, log_volume = law.whitening()
    return DensityFrame.at_rest(law.mean, whitener.T, -log_volume)


def _fastest_rate(equation: DriftDiffusion, t: float, x: Floats) -> float:
    return float(np.quantile(drift_rates(equation, t, x), 0.99))


def pilot_paths(
    equation: DriftDiffusion,
    stepping: Stepping,
    start: float,
    end: float,
    starts: Population,
    threads: Executor,
    rng: Rng,
) -> tuple[Stepping, Floats]:
    """Simulates the points, and returns their paths as (times, n, d)."""
    times = node_times(start, end)
    rate = _fastest_rate(equation, times[INTERVALS // 2], starts.x)
    least = LEAST_STEPS_AT_WALLS if equation.domain.has_walls else 2
    steps = np.clip(np.ceil((end - start) / INTERVALS * rate / COURANT), least, MOST_STEPS)
    stepping = stepping._replace(steps=np.int64(steps), reach=np.full(equation.dim, np.inf))
    resident = jax.device_put((equation, stepping))

    def run(rows: slice, seed: Array) -> Floats:
        return np.asarray(simulated(*resident, None, times, starts.x[rows], seed).x)

    blocks = slices(len(starts.x), BLOCK)
    paths = np.concatenate(list(threads.map(run, blocks, rng.integers(2**31, size=len(blocks)))), 1)
    with np.errstate(invalid="ignore"):
        return stepping._replace(reach=np.abs(np.diff(paths, axis=0)).max((0, 1))), paths


class DensityPlanner:
    """Plans windows from simulated paths."""

    def __init__(
        self,
        equation: DriftDiffusion,
        start: Start,
        x: Floats,
        search: ChangeSearch,
        wells: Wells | None,
    ) -> None:
        """Takes points x of the start."""
        self._first_frame = _exact_frame(start) if equation.domain.is_whole_space else None
        self._first_wells = wells and WellFeatures.of(wells, x)
        self._equation, self._search, self._stepping = equation, search, Stepping.of(equation)
        rate = mixing_rate(equation, start.time, x) * START_HASTE[equation.domain.has_walls]
        # A sharp ridge empties sooner still, though few points lie on it.
        rate = max(rate, _fastest_rate(equation, start.time, x))
        jumps = {float(t) for t in equation.breakpoints if t < equation.t1 * (1 - 1e-11)}
        self.timeline = Timeline(start.time, equation.t1, 1 / rate, LONGEST_WARP, jumps)

    def next_task(
        self,
        last: DensityWindow | None,
        network: Perceptron,
        before: LogDensity,
        starts: Population,
        threads: Executor,
        rng: Rng,
        is_rough: bool,
        longest: float,
    ) -> WindowTask:
        """Plans the window after `last`, whose `network` it goes on from."""
        equation, timeline = self._equation, self.timeline
        t, stop = float(last.end) if last else timeline.start, equation.t1
        equation.check_law(t, starts.x)
        x = starts.resampled(4 * BLOCK, rng).x
        limits = np.array(MIXING) / mixing_rate(equation, t, x)
        in_frame, at_rest = _paces(last, x) if last else (0, np.inf)
        change = USUAL_CHANGE * (ROUGH_STRETCH if is_rough else 1)
        length = min(np.clip(change / max(in_frame, 1e-300), *limits), longest)
        wells = last.wells if last else self._first_wells
        # Wells stay where they are, however the frame moves.
        is_slow = at_rest * limits[1] < SLOW_CHANGE
        register = None if wells else self._registration(network, is_slow)
        evenly_left = (equation.t1 - t) / length
        while min(length, stop - t) > 1e-9 * (t + timeline.time_scale):
            span = timeline.span(t, length, stop)
            if cut := self._cut(span, starts):
                timeline.jumps.update([cut.time] * cut.is_jump)
                stop = stop if cut.is_jump else cut.time
                continue
            stepping, paths = pilot_paths(
                self._equation, self._stepping, t, span.end, starts, threads, rng
            )
            frame, length = None, (span.end - t) / 2
            if np.isfinite(paths).all() and self._sees_all(span, paths, rng):
                first = last.frame if last else self._first_frame
                frame = self._frame(span, paths, starts.weights, first, register)
            if frame:
                stretch = min((span.end - t) / (last.end - last.start), 1.5) if last else 0
                guess = network.continued(EXTRAPOLATION * stretch)
                ends = Population(equation.domain.fold(paths[-1]), starts.weights)
                wells = wells and wells.until(*ends)
                window = DensityWindow(span.start, span.end, equation.domain, frame, guess, wells)
                done, reached = map(timeline.progress, span[:2])
                left = max(evenly_left, (1 - done) / (reached - done))
                return WindowTask(equation, stepping, window, before, starts, ends, left)
        raise SweepFailure("the solution diverged: its velocity grows without limit")

    def task_for(
        self,
        window: DensityWindow,
        before: LogDensity,
        starts: Population,
        threads: Executor,
        rng: Rng,
    ) -> WindowTask:
        """Returns the task of a window that is already planned."""
        stepping, paths = pilot_paths(
            self._equation, self._stepping, window.start, window.end, starts, threads, rng
        )
        ends = Population(self._equation.domain.fold(paths[-1]), starts.weights).finite()
        return WindowTask(self._equation, stepping, window, before, starts, ends)

    def _frame(
        self,
        span: TimeSpan,
        paths: Floats,
        weights: Floats,
        first: DensityFrame | None,
        register: Registration | None,
    ) -> DensityFrame | None:
        equation, moments = self._equation, None
        if first and equation.domain.is_whole_space and not register:
            moments = followed_moments(equation, node_times(*span[:2]), paths, weights, first)
        return fitted_frame(equation.domain, NODES, paths, weights, first, register, moments)

    def _registration(self, network: Perceptron, is_slow: bool) -> Registration | None:
        if not can_register(self._equation.domain):
            return None
        shape = first_shape_of(network.continued(0.0))
        return partial(registered, shape=shape, least_gain=LEAST_GAIN * is_slow)

    def _sees_all(self, span: TimeSpan, paths: Floats, rng: Rng) -> bool:
        """Tells whether the law moves too little to pass an obstacle between two of its times.

        It refuses a drift that jumps where the paths go, since the residual takes its divergence.
        """
        if not self._search.has_obstacles:
            return True
        equation, middle = self._equation, paths[INTERVALS // 2]
        drift = partial(drift_at, equation, (span.start + span.end) / 2)
        if (
            find_jump(drift, equation.domain.fold(rng.choice(paths.reshape(-1, equation.dim), 512)))
            is not None
        ):
            raise SweepFailure("the drift jumps, which only NeuralODE can follow")
        travel = np.abs(paths[-1].mean(0) - paths[0].mean(0)) / middle.std(0)
        return bool(travel.max() < LONGEST_TRAVEL)

    def _cut(self, span: TimeSpan, starts: Population) -> Cut | None:
        """Asks where an equation that depends on time changes too abruptly for one window."""
        if not self._equation.depends_on_time:
            return None
        domain, x, weights = self._equation.domain, starts.x[None, :512], starts.weights[None, :512]
        points = WeightedPoints(PathPoints(x, 0 * weights), weights, np.ones(1))
        resting = Window(span, whitening_frame(x, domain, None), domain)
        return self._search.cut(resting, points, points, moves=False)
