"""Shares out the time and the training steps of a solve."""

import numpy as np

from driftwell.core.devices import agreed_seconds
from driftwell.core.errors import Status
from driftwell.matching.training.steps import CHUNK

# The first window starts from random features, and the others from their predecessor's.
FIRST_WINDOW_FACTOR = 2
# The share of `max_time` that is planned for. The rest absorbs a misjudged pace.
PLANNED_SHARE = 0.93
# A first sweep may run this much over `max_time`, since without it there is no result at all.
GRACE_SECONDS = 10.0


class Budget:
    """Measures the pace as it goes, and grants each window the steps that it can afford."""

    def __init__(self, max_time: float | None, max_steps: int | None) -> None:
        self._began = agreed_seconds()
        self._max_time = np.inf if max_time is None else max_time
        self._max_steps = np.inf if max_steps is None else max_steps
        self.is_open_ended = max_time is None and max_steps is None
        self.steps = 0
        self.planned_steps = 0
        self.short_of_time = False
        self.interrupted = False
        self._windows_left = 1.0
        self._granted = self._done = 0
        self._last_event = self._began
        self._step_seconds: list[float] = []
        self._pause_seconds: list[float] = []

    @property
    def elapsed(self) -> float:
        return agreed_seconds() - self._began

    @property
    def out_of_time(self) -> bool:
        late = self.elapsed > self._max_time
        self.short_of_time |= late
        return late

    @property
    def exhausted(self) -> bool:
        return self.out_of_time or self.interrupted or self.steps >= self._max_steps

    @property
    def overdue(self) -> bool:
        """Whether even a hurried first sweep has gone on for too long."""
        return self.out_of_time and self.elapsed > self._max_time + GRACE_SECONDS

    @property
    def status(self) -> Status:
        """Of a run that ends now, short of its tolerance."""
        if self.interrupted:
            return "interrupted"
        return "time_limit" if self.short_of_time else "stalled"

    def interrupt(self) -> None:
        self.interrupted = True

    def begin_sweep(self, planned_steps: int) -> None:
        self.planned_steps = planned_steps
        self._pause_seconds, self._granted, self._done = [], 0, 0

    def affordable(self, windows: float) -> tuple[float, float]:
        """Steps for each of so many windows, within the time and within the steps that remain."""
        step, pause = self._pace()
        seconds = PLANNED_SHARE * self._max_time - self.elapsed - windows * pause
        return seconds / step / windows, (self._max_steps - self.steps) / windows

    def open_window(self, windows_left: float, first: bool) -> int:
        """The number of steps to take in the next window."""
        if self._granted:
            self._pause_seconds.append(agreed_seconds() - self._last_event)
        factor = FIRST_WINDOW_FACTOR if first else 1
        self._windows_left = max(1.0, windows_left)
        in_time, in_steps = self.affordable(self._windows_left + factor - 1)
        self.short_of_time |= in_time < min(self.planned_steps, in_steps)
        steps = factor * min(self.planned_steps, in_time, in_steps)
        steps = 0 if self.exhausted else steps
        self._granted = int(min(max(steps // CHUNK, 1) * CHUNK, self._max_steps - self.steps))
        self._done, self._last_event = 0, agreed_seconds()
        return self._granted

    def record(self, done: int) -> bool:
        """Notes the steps taken so far in this window, and tells whether to go on."""
        now, new = agreed_seconds(), done - self._done
        # The first chunk of a window includes its set-up, and perhaps compilation.
        if self._done:
            self._step_seconds.append((now - self._last_event) / new)
        self.steps, self._done, self._last_event = self.steps + new, done, now
        return not self.exhausted

    def seconds_left(self) -> float | None:
        """In the current sweep."""
        if not self._step_seconds:
            return None
        step, pause = self._pace()
        later = (self._windows_left - 1) * min(self.planned_steps, self._granted or np.inf)
        seconds = (self._granted - self._done + later) * step + self._windows_left * pause
        return min(seconds, self._max_time - self.elapsed)

    def _pace(self) -> tuple[float, float]:
        """Seconds for a step, and between the training of two windows."""
        step = float(np.mean(self._step_seconds[-40:])) if self._step_seconds else 1e-9
        if len(self._pause_seconds) < 2:
            return step, 0.2 * step * self.planned_steps
        return step, float(np.median(self._pause_seconds))
