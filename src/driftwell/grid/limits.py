"""What a grid may cost, and the meter that stops one that costs more."""

import math

from driftwell.core.devices import agreed_seconds

MOST_DIMENSIONS, MOST_UNKNOWNS = 3, 1_000_000
# One unit of work is an operation on one unknown. A laptop's core does about this many a second.
WORK_A_SECOND = 2.5e7
# With no `max_time`, a solve may take about this many seconds.
USUAL_SECONDS = 300.0
# Any call costs as much as this many unknowns do.
OVERHEAD = 700
TOO_FINE = "the law is too fine to follow in reasonable time"


class Unresolved(Exception):
    """A grid cannot go on. The message is a clause that says why."""


class Unstable(Unresolved):
    """Ripples that a mesh does not resolve have grown. Another mesh may do."""


class OutOfTime(Unresolved):
    """The user's `max_time` has passed."""


class Meter:
    """Counts work in place of seconds, so that a run is repeatable unless `max_time` stops it."""

    def __init__(self, max_time: float) -> None:
        self.work, self.most_work, self.steps = 0.0, math.inf, 0
        self._began, self._max_time = agreed_seconds(), max_time

    @property
    def elapsed(self) -> float:
        return agreed_seconds() - self._began

    @property
    def allowance(self) -> float:
        """Gives the work that a whole solve may take. Under a `max_time`, the clock decides."""
        return WORK_A_SECOND * USUAL_SECONDS if self._max_time == math.inf else math.inf

    def require_hope(self, share_done: float) -> None:
        """Gives up early on work that grows evenly, once enough is done to tell."""
        if self.work > self.most_work * max(1 / 4, 2 * share_done):
            raise Unresolved(TOO_FINE)

    def spend(self, unknowns: int, operations: float = 1.0) -> None:
        self.work += operations * (unknowns + OVERHEAD)
        if self.elapsed > self._max_time:
            raise OutOfTime("the time ran out; raise max_time")
        if self.work > self.most_work:
            raise Unresolved(TOO_FINE)
