"""The times at which paths ended, such as response times with their choices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftwell.core import checks
from driftwell.fitting.data.base import Data, Rows, read_conditions, read_times

CENSORED, ANY_WAY = -1, -2
WORDS = {"low": 0, "high": 1, "censored": CENSORED}


class ExitTimes(Data):
    """One row for each trial: when its path left, and through which wall.

    Args:
        times: shape (n,), counted from the model's start.
        walls: 2 * coordinate + (0 for low, 1 for high). In one dimension, "low" and "high" or
            False and True serve too. -1 is a censored trial. None means that the way out is not
            known, and then killing counts as one.
        censored: True for each trial that was stopped at its time, with its path still inside.
        conditions: a dict or a data frame of further arguments for the model, one value a trial.
        delay: a time that is added to every exit, such as a non-decision time.
        lapse: the share of trials that end at random: at any time up to the last, by any wall.

    `delay` and `lapse` are numbers, or the names of parameters that are to be fitted.
    """

    def __init__(
        self,
        times: Any,
        walls: Any = None,
        *,
        censored: Any = None,
        conditions: Any = None,
        delay: float | str = 0.0,
        lapse: float | str = 0.0,
    ) -> None:
        t = read_times(times)
        if t.min() <= 0:
            raise ValueError(f"times must be positive, found {t.min():g} in row {t.argmin()}")
        is_censored = np.asarray(False if censored is None else censored)
        if is_censored.shape not in ((), t.shape) or not np.isin(is_censored, (0, 1)).all():
            raise ValueError(f"censored must hold True or False for each of {len(t):,} times")
        given = np.full(len(t), ANY_WAY) if walls is None else np.asarray(walls)
        if given.shape not in ((), t.shape):
            raise ValueError(f"walls must have shape ({len(t)},), found {given.shape}")
        if walls is not None:
            given = _wall_codes(np.where(is_censored, np.full(t.shape, None), given))
        self.rows = Rows(np.arange(len(t)), t, wall=np.where(is_censored, CENSORED, given))
        self.conditions, self.faults = read_conditions(conditions, len(t), "trials")
        self.settings = {"delay": _setting("delay", delay), "lapse": _setting("lapse", lapse, 1)}

    def largest_settings(self) -> dict[str, float]:
        delay, lapse = self.settings.values()
        exits = self.rows.time[self.rows.wall != CENSORED]
        # Only a lapse can end before the delay has passed.
        latest = self.rows.time.max() if lapse or not len(exits) else exits.min()
        return {name: most for name, most in ((delay, latest), (lapse, 1)) if isinstance(name, str)}

    def describe(self, row: int) -> str:
        wall, when = self.rows.wall[row], f"at t = {self.rows.time[row]:.6g}"
        if wall < 0:
            return f"the {'trial censored' if wall == CENSORED else 'exit'} {when}"
        return f"the exit {when} through {wall_name(wall)}"


def wall_name(wall: int) -> str:
    return f"the {('low', 'high')[wall % 2]} wall" + f" of coordinate {wall // 2}" * int(wall > 1)


def _wall_codes(entries: NDArray[Any]) -> NDArray[np.int64]:
    """Reads each distinct entry once. None is a censored trial."""
    codes: dict[Any, int] = {None: CENSORED}
    for entry in set(entries) - {None}:
        code: Any = WORDS.get(entry.strip().lower()) if isinstance(entry, str) else entry
        if code not in range(CENSORED, 2 * checks.MAX_DIMENSION):
            raise ValueError(
                "walls must hold 2 * coordinate + (0 for low, 1 for high), 'low', 'high', or -1 "
                f"for a censored trial, found {entry!r:.40}"
            )
        codes[entry] = int(code)
    found = np.array([codes[entry] for entry in entries])
    if set(entries) - {None} == {-1, 1}:
        raise ValueError(
            "walls holds only -1 and 1. If those are two walls, write 0 for low and 1 for high. "
            "If -1 is a censored trial, mark those in censored="
        )
    return found


def _setting(name: str, value: float | str, below: float = np.inf) -> float | str:
    if not isinstance(value, str) and not 0 <= checks.number(name, value) < below:
        raise ValueError(f"{name} must be a parameter's name or in [0, {below:g}), found {value}")
    return value if isinstance(value, str) else float(value)
