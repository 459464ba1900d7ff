"""Paths that were observed at some times."""

from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import (
    Data,
    Rows,
    column_names,
    complete,
    one_for_each,
    read_conditions,
    read_times,
    spelt,
)


class TimeSeries(Data):
    """One path or several, observed without error. Each is conditioned on its first point.

    Args:
        times: shape (n,), at any spacing. For several paths it may be a list of such arrays.
        values: shape (n, d), or a list of such arrays. A row of NaN is a missed observation.
        paths: a label for each row, if several paths come in one table.
        conditions: a dict or a data frame of further arguments for the model. Each has a value
            for every row, which holds until the next, or with lists for every path.
    """

    def __init__(
        self, times: Any, values: Any, *, paths: Any = None, conditions: Any = None
    ) -> None:
        if _is_list_of_arrays(times):
            if paths is not None or len(times) != len(values):
                raise ValueError("a list of times needs a list of values as long, and no paths=")
            pieces = [_path(*pair) for pair in zip(times, values, strict=True)]
            if len({x.shape[1] for _, x in pieces}) > 1:
                raise ValueError("all paths must have the same number of coordinates")
            path = np.repeat(np.arange(len(pieces)), [len(t) for t, _ in pieces])
            given, faults = read_conditions(conditions, len(pieces), "paths")
            by_row = {name: entries[path] for name, entries in given.items()}
            self.names = column_names(values[0])
            t, x = map(np.concatenate, zip(*pieces, strict=True))
        else:
            t, x = _path(times, values)
            labels = one_for_each("paths", 0 if paths is None else paths, len(t), "rows")
            path = np.unique(complete("paths", labels), return_inverse=True)[1]
            by_row, faults = read_conditions(conditions, len(t), "rows")
            self.names = column_names(values)
            if paths is None and not is_in_order(t):
                raise ValueError("times must be in order. For several paths, label them in paths=")
        every = np.lexsort((t, path))
        is_seen = ~np.isnan(x[every]).all(1)
        order = every[is_seen]
        if np.isnan(x[order]).any():
            raise ValueError("values must have every coordinate or none, found a row with some NaN")
        follows = np.diff(path[order]) == 0
        before, after = order[:-1][follows], order[1:][follows]
        if not len(after):
            raise ValueError("a time series needs a path with at least two observations")
        if (repeats := t[after] == t[before]).any():
            raise ValueError(
                f"a path's times must differ, found {t[after][repeats][0]:g} twice. "
                "For several paths, label them in paths="
            )
        self.rows = Rows(np.arange(len(after)), t[after], x[after], t[before], x[before])
        self.conditions = {name: entries[before] for name, entries in by_row.items()}
        self.path_of_row = path[after]
        # Each row lies in the step from the last observation, unless its path has none to come.
        origin = order[np.maximum(np.cumsum(is_seen) - 1, 0)]
        is_within = np.isin(origin, before) & (path[origin] == path[every]) & (t[origin] < t[every])
        for name, entries in by_row.items():
            if (is_lost := is_within & (entries[every] != entries[origin])).any():
                faults[name] = (
                    f"the condition {name!r} changes at t = {t[every][is_lost][0]:g}, where the "
                    "observation is missed. Write it into the model as a function of t, or begin "
                    "another path at the next observation"
                )
        self.faults = faults

    def describe(self, row: int) -> str:
        before, after = spelt(self.rows.previous_x[row]), spelt(self.rows.x[row])
        return f"the step from {before} to {after} at t = {self.rows.time[row]:.10g}"


def _is_list_of_arrays(times: Any) -> bool:
    return isinstance(times, list | tuple | np.ndarray) and np.ndim(next(iter(times), 0)) > 0


def _path(times: Any, values: Any) -> tuple[Floats, Floats]:
    t, x = read_times(times), np.asarray(values) if hasattr(values, "shape") else values
    try:
        is_missed = np.isnan(x)
    except TypeError, ValueError:
        x = checks.rows("values", x)
    else:
        found = checks.rows("values", np.where(is_missed, 0, x))
        x = np.where(is_missed.reshape(found.shape), np.nan, found)
    if len(x) != len(t):
        raise ValueError(f"values must have a row for each of {len(t):,} times, found {x.shape}")
    return t, x


def is_in_order(times: Floats) -> bool:
    """Tells whether the times run one way, as those of a single path do."""
    return bool((np.diff(times) >= 0).all() or (np.diff(times) <= 0).all())
