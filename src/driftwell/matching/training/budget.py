"""Measures the time and the training steps of a solve, and says how many more steps would fit."""

import math

import numpy as np

from driftwell.core.devices import agreed_seconds
from driftwell.core.errors import Status

# The share of `max_time` that is planned for. The rest absorbs a misjudged speed.
PLANNED_SHARE = 0.93
# A first sweep may run this much over `max_time`, since without it there is no result at all.
GRACE_SECONDS = 10.0
# A first sweep takes all the time, if that is less than this multiple of what it needs.
LAST_SWEEP = 3


class Budget:
    """A meter of what a solve has spent. Plans leave the `reserved` seconds free."""

    def __init__(self, max_time: float, max_steps: float) -> None:
        self._max_time, self._max_steps = max_time, max_steps
        self._began = self._last_record = agreed_seconds()
        self.is_open_ended = max_time == max_steps == math.inf
        self.steps, self.interrupted = 0, False
        self._step_seconds: list[float] = []
        self.reserved = 0.0
        self.begin_sweep(0)

    @property
    def elapsed(self) -> float:
        return agreed_seconds() - self._began

    @property
    def share_used(self) -> float:
        return self.elapsed / self._max_time

    @property
    def steps_left(self) -> float:
        return self._max_steps - self.steps

    @property
    def out_of_time(self) -> bool:
        return self.elapsed > self._max_time

    @property
    def exhausted(self) -> bool:
        return self.out_of_time or self.interrupted or self.steps_left <= 0

    @property
    def overdue(self) -> bool:
        """Whether even a hurried first sweep has gone on for too long."""
        return self.elapsed > self._max_time + GRACE_SECONDS

    def steps_in_time(self, windows: float, share: float = PLANNED_SHARE) -> float:
        """Returns how many steps each of so many windows can take in the time that remains."""
        step, overhead = self._speed()
        left = share * self._max_time - self.elapsed - self.reserved
        return (left - windows * overhead) / step / windows

    def status(self, is_short_of_time: bool) -> Status:
        """Says what ended a run that has not met its tolerance."""
        if self.interrupted:
            return "interrupted"
        return "time_limit" if is_short_of_time or self.out_of_time else "stalled"

    def must_stop(self) -> bool:
        """Tells whether even work that takes no training steps has to end."""
        return self.out_of_time or self.interrupted

    def seconds_for(self, steps: float, windows: float) -> float | None:
        """Predicts the time for so many steps in so many windows, once a step has been timed."""
        step, overhead = self._speed()
        seconds = min(steps * step + windows * overhead, self._max_time - self.elapsed)
        return seconds if self._step_seconds else None

    def begin_sweep(self, steps_per_window: int) -> None:
        """Forgets the overhead between windows, since that grows with the training."""
        self._steps_per_window = steps_per_window
        self._overheads: list[float] = []

    def record(self, steps: int, begins_window: bool) -> None:
        """Notes steps that were just taken. A window's first ones come after all its overhead."""
        now = agreed_seconds()
        seconds, self._last_record = now - self._last_record, now
        if begins_window:
            self._overheads.append(max(seconds - steps * self._speed()[0], 0))
        else:
            self._step_seconds.append(seconds / steps)
        self.steps += steps

    def interrupt(self) -> None:
        self.interrupted = True

    def _speed(self) -> tuple[float, float]:
        """Returns the seconds for one step, and those between the training of two windows."""
        step = float(np.mean(self._step_seconds[-40:])) if self._step_seconds else 1e-9
        # The first window's overhead includes compilation.
        if len(self._overheads) < 3:
            return step, 0.2 * step * self._steps_per_window
        return step, float(np.median(self._overheads[1:]))
