"""Decides where time windows may begin and end."""

from dataclasses import dataclass

import numpy as np

from driftwell.matching.frame import TimeSpan

MOST_WINDOWS = 5_000


@dataclass(frozen=True)
class Timeline:
    """The horizon, the time scale of its first transient, and the `jumps` that are known so far."""

    start: float
    end: float
    time_scale: float
    longest_warp: float
    jumps: set[float]

    def span(self, t: float, length: float, stop: float) -> TimeSpan:
        """Returns a span from t, of about `length` at most, that passes no `stop` or jump."""
        since = t - max((jump for jump in self.jumps if self.start < jump <= t), default=self.start)
        age = since + self.time_scale
        stop = min((jump for jump in self.jumps if t < jump < stop), default=stop)
        length = min(length, age * np.expm1(self.longest_warp))
        # What is left is shared out, so that the last window is no sliver.
        pieces = np.ceil((stop - t) / length / 1.1)
        end = stop if pieces <= 1 else t + ((stop - t) / 2 if pieces == 2 else length)
        return TimeSpan.of(t, end, np.log1p((end - t) / age))

    def progress(self, t: float) -> float:
        """Guesses the share of the windows that lie before t."""
        elapsed, whole = t - self.start, self.end - self.start
        warped = np.log1p(elapsed / self.time_scale) / np.log1p(whole / self.time_scale)
        return float(elapsed / whole + warped) / 2
