"""What all kinds of data share: rows that each give one term of the likelihood, and conditions."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwell.core import checks
from driftwell.core.arrays import Floats

MOST_ROWS = 1_000_000
# This stands for the log of zero, where infinity would leave a derivative undefined.
NOTHING = -1e200
Conditions = dict[str, NDArray[Any]]


class Rows(NamedTuple):
    """Observations, one a row. A field that a kind of data does not use is None.

    Attributes:
        number: each row's place among the terms of its data set.
        time: when it was observed.
        x: the point that was observed, with shape (n, d).
        previous_time, previous_x: the observation before it, in a series.
        wall: the wall through which a path left.
    """

    number: Any
    time: Any
    x: Any = None
    previous_time: Any = None
    previous_x: Any = None
    wall: Any = None


class Terms(NamedTuple):
    """Each row's log likelihood, and how far that rests on a stand-in, from 0 to 1.

    `trust` is where a grid chose its stand-in, so that nearby parameters can choose the same.
    """

    log_likelihood: Any
    doubt: Any
    trust: Any = None


class Data(ABC):
    """A data set. `conditions` holds, for each row, further arguments of the model."""

    rows: Rows
    conditions: Conditions
    #: The coordinates' names, if the points came as a data frame.
    names: tuple[str, ...] = ()
    #: Numbers of the measurement itself. A text is the name of a parameter.
    settings: Mapping[str, float | str] = {}
    #: What is wrong with some conditions, which matters only to a model that takes them.
    faults: Mapping[str, str] = {}

    def __len__(self) -> int:
        return len(self.rows.time)

    def largest_settings(self) -> dict[str, float]:
        """Returns an upper bound for each parameter among the settings. The lower one is zero."""
        return {}

    @abstractmethod
    def describe(self, row: int) -> str:
        """Names one observation, so that a reader can find it."""

    def __repr__(self) -> str:
        conditions = f", conditions={list(self.conditions)}" if self.conditions else ""
        return f"{type(self).__name__}({len(self):,} observations{conditions})"


def read_times(given: Any) -> Floats:
    if np.asarray(given).dtype.kind in "mM":
        raise ValueError("times must be numbers, in the model's unit of time, and not dates")
    times = np.atleast_1d(checks.real_array("times", given))
    if times.ndim != 1:
        raise ValueError(f"times must have shape (n,), found {times.shape}")
    checks.count("the number of times", len(times), most=MOST_ROWS)
    return times


def column_names(table: Any) -> tuple[str, ...]:
    """Returns the names of a data frame's columns or of a series, and none for an array."""
    name = getattr(table, "name", None)
    lone = (name,) if isinstance(name, str) and name else ()
    return tuple(map(str, table.columns)) if hasattr(table, "columns") else lone


def read_conditions(given: Any, count: int, each: str) -> tuple[Conditions, dict[str, str]]:
    """Returns the sound columns of a dict or a data frame, and what is wrong with the others."""
    if not (isinstance(given, Mapping | None) or hasattr(given, "columns")):
        raise ValueError(f"conditions must be a dict or a data frame, found {given!r:.80}")
    sound, faults = {}, {}
    for name in getattr(given, "columns", given if isinstance(given, Mapping) else ()):
        label = f"the condition {str(name)!r}"
        values = one_for_each(label, given[name], count, each)
        try:
            sound[str(name)] = complete(label, values)
        except ValueError as error:
            faults[str(name)] = str(error)
    return sound, faults


def one_for_each(label: str, given: Any, count: int, each: str) -> NDArray[Any]:
    """A lone value stands for all `count` entries."""
    values = np.asarray(given)
    if values.shape not in ((), (count,)):
        raise ValueError(
            f"{label} must have one value for each of {count:,} {each}, found shape {values.shape}"
        )
    return np.broadcast_to(values, count).copy()


def complete(label: str, values: NDArray[Any]) -> NDArray[Any]:
    """Returns numbers, text or truth values that have no gaps."""
    if values.dtype.kind not in "biufmM":
        entries = values.tolist()
        if not all(isinstance(entry, str) or _is_known(entry) for entry in entries):
            raise ValueError(f"{label} must have no gaps")
        values = np.array(entries)
    if values.dtype.kind in "mM":
        raise ValueError(f"{label} must hold numbers or text, and not dates")
    if values.dtype.kind not in "bU":
        checks.real_array(label, values)
    return values


def _is_known(entry: Any) -> bool:
    """None, NaN and pandas' NA are gaps. The last has no truth value."""
    return entry is not None and isinstance(same := entry == entry, bool | np.bool_) and bool(same)


def words_among(conditions: Conditions) -> Conditions:
    """Returns the conditions that are no numbers. Each combination of them costs a trace."""
    return {name: values for name, values in conditions.items() if values.dtype.kind in "bU"}


def labels_of(columns: Iterable[NDArray[Any]], count: int) -> NDArray[np.intp]:
    """Numbers the distinct rows of some columns from 0."""
    labels = np.zeros(count, np.intp)
    for column in columns:
        codes = np.unique(column, return_inverse=True)[1]
        labels = np.unique(labels * count + codes, return_inverse=True)[1]
    return labels


def spelt(x: Floats) -> str:
    return f"{x[0]:.6g}" if len(x) == 1 else np.array2string(x, precision=4, threshold=8)
