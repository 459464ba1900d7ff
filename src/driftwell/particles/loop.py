"""Runs any particle flow, with its progress bar, its history and Ctrl-C."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.errors import SolveError, Status, warn_of_shortfall
from driftwell.core.interrupts import interruptible
from driftwell.core.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PATH_VALUES = 2 * 10**8


class State(NamedTuple):
    """Describes a flow after some steps.

    Attributes:
        particles: an array of shape (n, d).
        divergence: the divergence from the target, or for a log density the Stein discrepancy.
        status: None while further steps would help, and then "converged" or "stalled".
        memory: whatever the flow needs for its next step.
    """

    particles: Floats
    divergence: float
    status: Status | None = None
    memory: Any = None


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """Holds the result of a particle flow.

    Attributes:
        particles: where they ended, shape (n, d).
        status: "converged", "stalled" or "interrupted".
        history: the divergence at the start and after each step.
        trajectory: the particles at each of those, shape (steps + 1, n, d), if it was asked for.
    """

    particles: Floats
    status: Status
    history: Floats
    trajectory: Floats | None

    def plot(self) -> Figure:
        """Draws the particles, with any paths that were kept, and the divergence at each step."""
        from driftwell.report.particle_plots import run_figure

        return run_figure(self.particles, self.trajectory, self.history)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(particles={self.particles.shape}, status={self.status!r}, "
            f"steps={len(self.history) - 1}, divergence={self.history[-1]:.2g})"
        )


def follow(states: Iterable[State], progress: bool, trajectory: bool = False) -> tuple[Run, State]:
    """Goes through the states until one has a status. Ctrl-C keeps the last."""
    history: list[float] = []
    path: list[Floats] = []
    last: State | None = None

    def run(state: State, status: Status) -> Run:
        return Run(state.particles, status, np.array(history), np.array(path) if path else None)

    try:
        with progress_bar(progress) as report, np.errstate(all="ignore"), interruptible():
            for state in states:
                if not (np.isfinite(state.divergence) and np.isfinite(state.particles).all()):
                    message = f"the particles diverged at step {len(history)}: take shorter steps"
                    raise SolveError(message, last and run(last, "stalled"))
                last = state
                history.append(state.divergence)
                path += [state.particles] * trajectory
                if len(path) * state.particles.size > MOST_PATH_VALUES:
                    raise ValueError(f"a trajectory holds at most {MOST_PATH_VALUES:,} numbers")
                report(f"step {len(history)}", None, state.divergence, None)
                if state.status:
                    break
    except KeyboardInterrupt:
        if last is None:
            raise
        return run(last, "interrupted"), last
    assert last is not None
    return run(last, last.status or "stalled"), last


def warn_if_short(run: Run, advice: str) -> None:
    if run.status != "converged":
        warn_of_shortfall(
            f"status {run.status!r}: the particles have not reached the target "
            f"(divergence {run.history[-1]:.2g} after {len(run.history) - 1} steps). {advice}"
        )
