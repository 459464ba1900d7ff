"""Runs a training loop under the user's limits, and reports what it reached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from driftwell.core.interrupts import first_interrupt_calls
from driftwell.core.threads import compiled_code_threads
from driftwell.equations.base import Equation
from driftwell.matching.paths.flow import Flow
from driftwell.matching.state import Context, SolverState
from driftwell.matching.sweep import Sweep
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.recipe import VelocityMatching
from driftwell.matching.windows.change_search import ChangeSearch
from driftwell.solution.checkpoint import Checkpoint
from driftwell.solution.method import Outcome, Settings

# A loop goes on from a state, and from a checkpoint's unfinished sweep. It yields each new state.
Loop = Callable[[Context, SolverState, Sweep | None], Iterator[SolverState]]


def drive(loop: Loop, problem: Equation, method: VelocityMatching, settings: Settings) -> Outcome:
    """Runs the loop from any earlier solution or checkpoint, and keeps its last state."""
    method.check(problem)
    budget = Budget(settings.max_time, settings.max_steps)
    state, checkpoint = SolverState(), Checkpoint(problem, method, settings, budget)
    search = ChangeSearch(problem, settings.tol)
    finished, begun = (stored and Sweep._make(stored) for stored in checkpoint.read())
    for sweep in filter(None, (_earlier_sweep(settings), finished)):
        state = state.with_sweep(problem, sweep)
    with (
        interruptible(budget, checkpoint, lambda: bool(state.sweeps)),
        compiled_code_threads() as threads,
    ):
        context = Context(problem, method, settings, budget, checkpoint, search, threads)
        is_met = state.is_growth_measured and state.is_within(settings.tol)
        for reached in () if is_met else loop(context, state, begun):
            state = reached
    status = budget.status(state.is_short_of_time)
    if state.failure:
        reason, (flow, *_) = state.failure
        return Outcome(flow if flow.windows else None, budget.steps, status, reason)
    doubts = tuple(_doubts(context, state))
    return Outcome(state.best.flow, budget.steps, status, None, doubts, state.is_stuck)


@contextmanager
def interruptible(
    budget: Budget, checkpoint: Checkpoint, has_result: Callable[[], bool]
) -> Iterator[None]:
    """A first Ctrl-C asks the block to finish roughly. A second ends it, if it has a result."""
    try:
        with first_interrupt_calls(budget.interrupt):
            yield
    except KeyboardInterrupt:
        if not has_result():
            raise
        budget.interrupt()
    finally:
        checkpoint.flush()


def earlier_path[Path](settings: Settings, kind: type[Path]) -> Path | None:
    """Returns the path of the solution that is being refined, if there is one."""
    if settings.earlier is None:
        return None
    if not isinstance(path := settings.earlier.path, kind):
        raise ValueError("the solution came from another kind of method: pass that as method=")
    return path


def _earlier_sweep(settings: Settings) -> Sweep | None:
    if not ((flow := earlier_path(settings, Flow)) and settings.earlier):
        return None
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
