"""One sweep, which trains a velocity field for each time window in turn."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import take, to_host
from driftwell.equations.paths.simulation import find_blow_up
from driftwell.equations.start import Start
from driftwell.matching.error.residual_integral import ResidualIntegral
from driftwell.matching.error.reversal import compile_backward_paths
from driftwell.matching.frame import PathPoints
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK, ROUGH, carry_components
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.window import Window
from driftwell.matching.state import Context, SolverState
from driftwell.matching.sweep import Sweep
from driftwell.matching.training.budget import LAST_SWEEP
from driftwell.matching.training.gauss_newton import GaussNewtonState
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.matching.training.steps import CHUNK, Training, train, training_pool
from driftwell.matching.windows.planning import WindowPlanner
from driftwell.matching.windows.timeline import MOST_WINDOWS
from driftwell.solution.error import SUSPECT_ESTIMATE

# A sweep stops once its estimated error is this many nats.
DIVERGED_ESTIMATE = 2.0
# A first sweep that is heading for this many steps may be chasing a blow-up.
SUSPECT_STEPS = 8_000
# A sweep with this many steps a window is accurate enough to be worth twice the test paths.
LONG_TRAINING = 500
# A law that went more widths than this in one window could pass an obstacle between two checks.
LONGEST_TRAVEL = 8.0
OUT_OF_TIME = "the time ran out; raise max_time"
HURRYING = "finishing roughly; Ctrl-C again to stop"


class SweepState(NamedTuple):
    """The windows that are trained so far, and the points that they have carried to `time`.

    Attributes:
        bulk: quasi-random points, which set the frames and which an interaction averages over.
        pool: points that reach into the tails, from which training takes its batches.
        unrolled: whether those points still carry the density of an unrolled law.
        next_length: how long the next window should be.
        failure: why the sweep cannot go on, or None.
    """

    sweep: Sweep
    bulk: WeightedPoints
    pool: WeightedPoints
    gauss_newton: GaussNewtonState | None
    integral: ResidualIntegral
    first_field: Field
    optimiser: OptimiserState
    unrolled: bool
    next_length: float = np.inf
    is_short_of_time: bool = False
    is_blow_up_checked: bool = False
    failure: str | None = None

    @property
    def time(self) -> float:
        return self.sweep.flow.t1


class SweepTask(NamedTuple):
    """What one sweep is given. `finished` holds the sweeps before it."""

    context: Context
    planner: WindowPlanner
    finished: SolverState

    def report(self, state: SweepState, t: float, seconds_left: float | None = None) -> None:
        (_, _, settings, budget, *_), planner, finished = self
        stage = HURRYING if budget.interrupted else f"sweep {len(finished.sweeps) + 1}"
        figure = min(error.figure for error in finished.errors or [state.integral.error])
        settings.report(stage, planner.timeline.progress(t), figure, seconds_left)


def fit_windows(
    task: SweepTask, field: Field, steps: int, begun: Sweep | None, goes_on: bool = False
) -> SweepState:
    """Trains one velocity field for each time window, in order from the start to t1.

    The first starts from `field`, and each takes so many `steps`. The windows in `begun`, a
    checkpoint's part of this sweep, are taken as they are, or trained further if it `goes_on`.
    """
    context, planner, finished = task
    context.budget.begin_sweep(steps)
    start = planner.start
    if begun:
        # Stored windows may go on from a start that was not unrolled.
        stored = begun.flow.start
        start = replace(start, components=stored.components, unrolled=stored.unrolled)
    state = _begin(context, start, field, steps)
    for window in begun.flow.windows if begun else ():
        state = _wrapped_for(state, window)
        if goes_on and window.field is not None:
            if context.budget.exhausted:
                return state._replace(failure=OUT_OF_TIME)
            window = window._replace(field=window.field.trainable())
            state, window = _polished(context, *_train_window(task, state, window))
        state = _measure_and_carry(context, state, window, _suitable_length(context, state, window))
    while state.time < context.equation.t1:
        state = _check_stop(context, state, planner.timeline.progress(state.time), finished)
        state = state if state.failure else _fit_next(task, state)
        if state.failure:
            break
        task.report(state, state.time)
        if state.sweep.flow.windows and not context.budget.exhausted:
            context.checkpoint.note(finished.best if finished.sweeps else None, state.sweep)
    return state


def _begin(context: Context, start: Start, field: Field, steps: int) -> SweepState:
    equation, method, rng = context.equation, context.method, context.settings.rng
    bulk = WeightedPoints.quasi_random(start, rng)
    equation.check_law(start.time, np.concatenate(bulk.x))
    pool = training_pool(start, steps, method.paths, rng)
    newton = GaussNewtonState.begin(start, rng) if method.uses_gauss_newton(equation.dim) else None
    integral = ResidualIntegral.begin(equation, start, rng, 8 if steps >= LONG_TRAINING else 4)
    sweep = Sweep(Flow(equation.domain, integral.error, start, ()), (), steps)
    optimiser = OptimiserState.begin(method.optimiser(), field)
    return SweepState(sweep, bulk, pool, newton, integral, field, optimiser, start.unrolled)


def _check_stop(
    context: Context, state: SweepState, done: float, finished: SolverState
) -> SweepState:
    """Looks for a reason not to go on. `done` is the share of the sweep that lies behind."""
    budget, estimate, failure = context.budget, state.integral.error.estimate, None
    is_suspect = estimate > SUSPECT_ESTIMATE or budget.steps > SUSPECT_STEPS * max(done, 0.2)
    if estimate > DIVERGED_ESTIMATE:
        failure = f"the solution diverged, with an estimated error of {estimate:.2g} nats"
    elif len(state.sweep.lengths) >= MOST_WINDOWS:
        failure = f"that took the limit of {MOST_WINDOWS:,} time windows; shorten t1"
    elif budget.exhausted if finished.sweeps else budget.overdue:
        failure = OUT_OF_TIME
    elif is_suspect and not (finished.sweeps or state.is_blow_up_checked):
        return state._replace(failure=find_blow_up(context.equation), is_blow_up_checked=True)
    return state._replace(failure=failure)


def _fit_next(task: SweepTask, state: SweepState) -> SweepState:
    """Plans and trains the next window. If it proves far too long, only `next_length` changes."""
    (context, planner, finished), t, windows = task, state.time, state.sweep.flow.windows
    wanted = finished.sweeps[-1].length_at(t) if finished.sweeps else state.next_length
    tails, last = state.pool.chosen(slice(BLOCK)), windows[-1] if windows else None
    if (planned := planner.next_window(t, wanted, state.bulk, tails, last)) is None:
        return state._replace(failure="the solution diverged: its velocity grows without limit")
    window, needs_training = planned
    state = _wrapped_for(state, window)
    if needs_training:
        state, window = _train_window(task, state, window)
    length = _suitable_length(context, state, window)
    if length < (window.span.end - t) / 2 and not (finished.sweeps or context.budget.exhausted):
        return state._replace(next_length=length)
    state, window = _polished(context, state, window)
    state = _measure_and_carry(context, state, window, length)
    # A window that a jump cut short says nothing of how long the next can be.
    at_jump = state.time in planner.timeline.jumps
    return state._replace(next_length=max(length, wanted) if at_jump else length)


def _polished(context: Context, state: SweepState, window: Window) -> tuple[SweepState, Window]:
    """Takes Gauss-Newton steps, if the method uses them."""
    if not state.gauss_newton:
        return state, window
    mean_field = MeanField.of(context.equation, state.bulk)
    window, newton = state.gauss_newton.improved(context.equation, window, mean_field)
    return state._replace(gauss_newton=newton), window


def _wrapped_for(state: SweepState, window: Window) -> SweepState:
    """Wraps all points around the circles, if this is the first window that is not unrolled."""
    if window.unrolled or not state.unrolled:
        return state
    at, newton = (state.sweep.flow, state.time), state.gauss_newton
    return state._replace(
        bulk=state.bulk.wrapped(*at),
        pool=state.pool.wrapped(*at),
        gauss_newton=newton and newton._replace(paths=newton.paths and newton.paths.wrapped(*at)),
        integral=state.integral._replace(paths=state.integral.paths.wrapped(*at)),
        unrolled=False,
    )


def _train_window(task: SweepTask, state: SweepState, window: Window) -> tuple[SweepState, Window]:
    """Takes the window's share of the training steps that the budget can still afford."""
    (equation, method, settings, budget, *_), planner, finished = task
    last = next((w for w in reversed(state.sweep.flow.windows) if w.field is not None), None)
    if window.field is None:
        window = window.continuing(last) if last else window._replace(field=state.first_field)
    if not budget.steps:
        # The code that carries points compiles on another core, while training's is being traced.
        task.context.threads.submit(_suitable_length, task.context, state, window)
    before, after = map(planner.timeline.progress, window.span[:2])
    left = (1 - before) / (after - before)
    left = max(1.0, finished.sweeps[-1].windows_after(state.time) if finished.sweeps else left)
    # The first window has no predecessor to start from, and so trains twice as long.
    shares, planned = 1 if last else 2, state.sweep.steps
    in_time = budget.steps_in_time(left + shares - 1)
    is_last = in_time < LAST_SWEEP * planned and state.integral.error.estimate > settings.tol
    if is_last and not (finished.sweeps or equation.interacts):
        planned = LAST_SWEEP * planned
    affordable = min(planned, budget.steps_left / (left + shares - 1))
    steps = 0 if budget.exhausted else shares * min(affordable, in_time)
    steps = int(min(max(steps // CHUNK, 1) * CHUNK, budget.steps_left))
    data = window, state.pool, MeanField.of(equation, state.bulk)
    training, optimiser = Training(equation, method, *data, steps), state.optimiser
    for reached in train(training, optimiser, settings.rng, budget):
        done, field, optimiser = reached
        window, t = window._replace(field=field), window.span.time_and_rate(done / steps)[0]
        to_come = steps - done + (left - 1) * min(planned, steps)
        task.report(state, t, budget.seconds_for(to_come, left))
    is_short = state.is_short_of_time or in_time < affordable
    state = state._replace(optimiser=optimiser, is_short_of_time=is_short)
    return state, window._replace(field=to_host(window.field))


def _suitable_length(context: Context, state: SweepState, window: Window) -> float:
    """Returns how long this window could have been, going by how hard its paths are to follow."""
    length = window.span.end - state.time
    if window.field is None:
        return 2 * length
    z = state.bulk.entering(window).position
    points = PathPoints(z, np.zeros(z.shape[:2])).with_plain_score()
    factors = [
        context.method.length_factor(window.component(k), take(points, k)) for k in range(len(z))
    ]
    if context.search.has_obstacles:
        ends = carry_components(window, points, 0.0, 1.0, ROUGH)[0].position
        factors.append(LONGEST_TRAVEL / (np.abs(np.median(ends - z, axis=1)).max() + 1e-9))
    return length * float(np.clip(np.nan_to_num(factors).min(), 0.25, 2.0))


def _measure_and_carry(
    context: Context, state: SweepState, window: Window, length: float
) -> SweepState:
    """Adds a finished window to the flow, and carries all points through it."""
    equation, (flow, lengths, steps), end = context.equation, state.sweep, window.span.end
    times, rng = 2 * context.method.times, context.settings.rng
    measuring = context.threads.submit(state.integral.extended, equation, window, times, rng)
    bulk = state.bulk.through(window)
    state = state if end >= equation.t1 else _with_training_points_through(state, window)
    integral = measuring.result()
    if flow.error.figure <= context.settings.tol < integral.error.figure:
        # The sweep will end with backward paths, and training leaves a core free to compile them.
        context.threads.submit(compile_backward_paths, equation, window)
    equation.check_law(end, np.concatenate(bulk.x))
    flow = replace(flow, windows=(*flow.windows, window), error=integral.error)
    sweep = Sweep(flow, (*lengths, min(length, end - state.time)), steps)
    return state._replace(sweep=sweep, bulk=bulk, integral=integral, next_length=length)


def _with_training_points_through(state: SweepState, window: Window) -> SweepState:
    newton = state.gauss_newton
    newton = newton and newton._replace(paths=newton.paths and newton.paths.through(window))
    return state._replace(pool=state.pool.through(window, ROUGH), gauss_newton=newton)
