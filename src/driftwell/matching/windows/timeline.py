"""Where windows may begin and end."""

from dataclasses import dataclass

import numpy as np

from driftwell.matching.frame import Clock

MOST_WINDOWS = 5_000


@dataclass(frozen=True)
class Timeline:
    """The horizon, the time scale of its first transient, and the `jumps` that are known so far."""

    start: float
    end: float
    time_scale: float
    longest_warp: float
    jumps: set[float]

    def clock(self, t: float, length: float, stop: float) -> Clock:
        """A window from t of about `length` at most, which passes neither `stop` nor a jump."""
        since = t - max((jump for jump in self.jumps if self.start < jump <= t), default=self.start)
        age = since + self.time_scale
        stop = min((jump for jump in self.jumps if t < jump < stop), default=stop)
        length = min(length, age * np.expm1(self.longest_warp))
        # Share out what is left, so that the last window is no sliver.
        pieces = np.ceil((stop - t) / length / 1.1)
        end = stop if pieces <= 1 else t + ((stop - t) / 2 if pieces == 2 else length)
        return Clock(*map(np.float64, (t, end, np.log1p((end - t) / age))))

    def progress(self, t: float) -> float:
        """A guess at the share of the windows that lie before t."""
        elapsed, whole = t - self.start, self.end - self.start
        warped = np.log1p(elapsed / self.time_scale) / np.log1p(whole / self.time_scale)
        return float(elapsed / whole + warped) / 2
