"""Runs a training loop under the user's limits, and reports what it reached."""

from collections.abc import Callable, Iterator

import numpy as np

from driftwell.core.errors import Status
from driftwell.core.interrupts import first_interrupt_calls
from driftwell.equations.base import Equation
from driftwell.matching.checkpoint import Checkpoint
from driftwell.matching.paths.flow import Flow
from driftwell.matching.state import Context, SolverState
from driftwell.matching.sweep import Sweep
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.recipe import VelocityMatching
from driftwell.matching.windows.change_search import ChangeSearch
from driftwell.solution.method import Outcome, Settings

# A loop goes on from a state, and from a checkpoint's unfinished sweep. It yields each new state.
Loop = Callable[[Context, SolverState, Sweep | None], Iterator[SolverState]]


def drive(loop: Loop, problem: Equation, method: VelocityMatching, settings: Settings) -> Outcome:
    """A first Ctrl-C asks the loop to finish roughly, and a second keeps its last state."""
    method.check(problem)
    budget = Budget(settings.max_time, settings.max_steps)
    state, checkpoint = SolverState(), Checkpoint(problem, method, settings, budget)
    context = Context(
        problem, method, settings, budget, checkpoint, ChangeSearch(problem, settings.tol)
    )
    finished, begun = (stored and Sweep._make(stored) for stored in checkpoint.read())
    for sweep in filter(None, (_earlier_sweep(settings), finished)):
        state = state.with_sweep(problem, sweep)
    try:
        with first_interrupt_calls(budget.interrupt):
            is_met = state.is_growth_measured and state.is_within(settings.tol)
            for reached in () if is_met else loop(context, state, begun):
                state = reached
    except KeyboardInterrupt:
        if not state.sweeps:
            raise
        budget.interrupt()
    finally:
        checkpoint.flush()
    status: Status = "time_limit" if state.is_short_of_time or budget.out_of_time else "stalled"
    status = "interrupted" if budget.interrupted else status
    if state.failure:
        reason, (flow, *_) = state.failure
        return Outcome(flow if flow.windows else None, budget.steps, status, reason)
    doubts = tuple(_doubts(context, state))
    return Outcome(state.best.flow, budget.steps, status, None, doubts, state.is_stuck)


def _earlier_sweep(settings: Settings) -> Sweep | None:
    if settings.earlier is None:
        return None
    if not isinstance(flow := settings.earlier.path, Flow):
        raise ValueError("the solution came from another kind of method: pass that as method=")
    trained = sum(window.field is not None for window in flow.windows)
    # The earlier sweeps of its run took about a fifth of the steps.
    steps = int(0.8 * settings.earlier.steps / (trained + 1))
    return Sweep(flow, tuple(np.diff(flow.error.times)), steps)


def _doubts(context: Context, state: SolverState) -> Iterator[str]:
    """Yields sentences on what the residual of a finished run does not show."""
    yield from context.search.doubts
    has_grown = state.errors[-1].estimate > state.sweeps[-1].flow.error.estimate
    if not state.is_growth_measured:
        yield (
            "An interaction can make errors grow, and the run ended before a further solve "
            "could measure that."
        )
    elif has_grown and not state.is_within(context.settings.tol):
        yield (
            "The interaction makes small errors grow, as near the onset of order: separate "
            "solves drift apart. Start further from an unstable state."
        )
