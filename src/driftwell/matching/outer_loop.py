"""The default loop: it sweeps through time with ever more training, until `tol` is met."""

from collections.abc import Iterator

import numpy as np

from driftwell.matching.error.reversal import has_backward_paths
from driftwell.matching.fit_windows import SweepTask, fit_windows
from driftwell.matching.state import Context, SolverState
from driftwell.matching.sweep import Sweep
from driftwell.matching.windows.planning import WindowPlanner

# The first sweep takes this many steps a window: enough to place the windows and to be usable.
FIRST_STEPS = 150
# The error falls about as steps^-2, until the network's size or the noise slows it to steps^-1.
BEST_ORDER, WORST_ORDER = 2.0, 1.0
# A sweep aims this far under the tolerance, since one that just misses costs a whole other.
AIM = 1.75
# Each sweep trains between these multiples of the one before.
LEAST_GROWTH, MOST_GROWTH = 2.0, 8.0
# Training the same windows further is worthwhile from this multiple on.
LEAST_FURTHER = 0.3
# Until they have been timed, the backward paths after a sweep count as this share of `max_time`.
CHECK_SHARE = 0.2
# With no limit from the user, no sweep after the first takes the total past this.
USUAL_MOST_STEPS = 60_000


def sweep_until_tol(
    context: Context, state: SolverState, begun: Sweep | None
) -> Iterator[SolverState]:
    """Yields the state after each sweep. Each sweep takes its window lengths from the last."""
    equation, method, settings, budget, checkpoint, search, _ = context
    planner = WindowPlanner(equation, search, method.longest_warp, settings.tol, settings.rng)
    untrained = method.first_field(equation, planner.first_window, planner.bulk, settings.rng)
    # The start's first step depends on the tolerance.
    begun = begun if begun and begun.flow.t0 == planner.start.time else None
    steps, residual_to_beat = begun.steps if begun else FIRST_STEPS, np.inf
    goes_on = False
    if has_backward_paths(equation) and settings.max_time < np.inf:
        budget.reserved = CHECK_SHARE * settings.max_time
    if state.sweeps and not begun:
        state, planned = _planned(context, state)
        steps = max(planned or 0, state.sweeps[-1].steps, FIRST_STEPS)
    while True:
        field = (begun and begun.first_field) or state.reusable_field(untrained)
        task = SweepTask(context, planner, state)
        reached = fit_windows(task, field, steps, begun, goes_on)
        if reached.failure and state.sweeps and not (budget.exhausted or goes_on):
            # A sweep that diverges where an earlier one did not was unlucky.
            reached = fit_windows(task, field, max(steps // 2, state.sweeps[-1].steps), None)
        sweep, begun, is_hurried = reached.sweep, None, budget.exhausted
        state = state._replace(is_short_of_time=state.is_short_of_time or reached.is_short_of_time)
        if reached.failure:
            yield state if state.sweeps else state._replace(failure=(reached.failure, sweep))
            return
        yield (state := state.with_sweep(equation, context.with_backward_paths(sweep)))
        if not is_hurried:
            checkpoint.note(state.best, None)
        if state.is_short_of_time or budget.must_stop():
            return
        if state.is_within(settings.tol):
            if state.is_growth_measured:
                return
            # Only the growth of errors is in doubt, which a sweep of the same effort shows.
            continue
        planned, residual = None, sweep.flow.error.estimate
        if residual <= residual_to_beat:
            state, planned = _planned(context, state)
        elif residual_to_beat:
            state = state._replace(is_stuck=True)
        yield state
        if planned:
            # With too little time to gain by starting afresh, the same windows are trained further.
            is_brief = state.is_short_of_time and planned < LEAST_GROWTH * steps
            goes_on = is_brief and not equation.interacts
            begun = sweep if goes_on else None
            # Much more training must bring some gain, or the run has stalled.
            residual_to_beat, steps = residual / 1.2 if planned >= 3 * steps else np.inf, planned
        elif state.is_growth_measured:
            return
        else:
            # A cheap sweep then serves only to measure the growth.
            residual_to_beat, steps = 0.0, FIRST_STEPS


def _planned(context: Context, state: SolverState) -> tuple[SolverState, int | None]:
    """Chooses the steps a window for a further sweep, or None if no better one is affordable."""
    budget, sweep = context.budget, state.sweeps[-1]
    steps, windows = max(sweep.steps, FIRST_STEPS), sweep.windows_after(0.0)
    if not windows:
        return state, None
    in_time = budget.steps_in_time(windows + 1)
    left = USUAL_MOST_STEPS - budget.steps if budget.is_open_ended else budget.steps_left
    most = min(in_time, left / (windows + 1))
    may_go_on = most == in_time and not context.equation.interacts
    if most < (LEAST_FURTHER if may_go_on else 1.5) * steps:
        return state._replace(is_short_of_time=most == in_time), None
    excess = state.errors[-1].figure / context.settings.tol
    needed = steps * (AIM * excess) ** (1 / _order(state))
    wanted = np.clip(needed, LEAST_GROWTH * steps, MOST_GROWTH * steps)
    # If one more sweep is all that fits, it gets everything that is left.
    chosen = min(needed, most) if needed > wanted and most < 4 * wanted else min(wanted, most)
    return state._replace(is_short_of_time=chosen == in_time), int(chosen)


def _order(state: SolverState) -> float:
    """Returns the power of the steps with which the error fell between the last two sweeps."""
    steps = [sweep.steps for sweep in state.sweeps[-2:]]
    if not 0 < steps[0] < steps[-1]:
        return BEST_ORDER
    gain = state.errors[-2].figure / state.errors[-1].figure
    return float(np.clip(np.log(gain) / np.log(steps[1] / steps[0]), WORST_ORDER, BEST_ORDER))
