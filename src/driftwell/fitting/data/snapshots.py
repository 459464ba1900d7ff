"""Samples of a population at some times, with no link between one time and the next."""

from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.fitting.data.base import (
    MOST_ROWS,
    Data,
    Rows,
    column_names,
    read_conditions,
    read_times,
    spelt,
)

MOST_TIMES = 1_000


class Snapshots(Data):
    """Independent samples of the law. Where mass is lost, they are of the paths that are left.

    Args:
        times: the k times, counted from the model's start. With one table, the time of each row.
        samples: a list of k arrays, each of shape (n, d), or one table of shape (n, d).
        conditions: a dict or a data frame of further arguments for the model, each with a value
            for every entry of `times`.
    """

    def __init__(self, times: Any, samples: Any, *, conditions: Any = None) -> None:
        t = read_times(times)
        is_list = isinstance(samples, list | tuple) or np.ndim(samples) == 3
        if is_list and len(samples) and np.ndim(samples[0]):
            pieces = [checks.rows("samples", piece) for piece in samples]
            if len({x.shape[1] for x in pieces}) > 1:
                raise ValueError("all samples must have the same number of coordinates")
            x, sizes = np.concatenate(pieces), list(map(len, pieces))
            self.names = column_names(samples[0])
        else:
            x, self.names = checks.rows("samples", samples), column_names(samples)
            sizes = [len(x)] if len(t) == 1 else [1] * len(x)
        if len(sizes) != len(t):
            raise ValueError(
                f"samples must have an array or a row for each of {len(t):,} times, "
                f"found {len(sizes):,}"
            )
        if t.min() < 0:
            raise ValueError(f"times must not be negative, found {t.min():g}")
        checks.count("the number of samples", len(x), most=MOST_ROWS)
        checks.count("the number of distinct times", len(np.unique(t)), most=MOST_TIMES)
        given, self.faults = read_conditions(conditions, len(t), "times")
        self.conditions = {name: np.repeat(entries, sizes) for name, entries in given.items()}
        self.rows = Rows(np.arange(len(x)), np.repeat(t, sizes), x)

    def describe(self, row: int) -> str:
        return f"the sample {spelt(self.rows.x[row])} at t = {self.rows.time[row]:.6g}"
