"""Tells series, snapshots and exit times apart, and builds each from a table's cells.

Each reader returns the data, and what they are in a few words.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftwell.cli.observations.cells import Cells
from driftwell.cli.observations.columns import listed, option_for
from driftwell.cli.observations.exit_words import read_endings
from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import Conditions, Data
from driftwell.fitting.data.exits import ExitTimes
from driftwell.fitting.data.series import TimeSeries, is_in_order
from driftwell.fitting.data.snapshots import Snapshots


def inferred_kind(
    cells: Cells, variables: Sequence[str], times: Floats, left_out: Collection[str]
) -> str:
    """Returns the only kind that the table can be. An unknown column might be any that it lacks."""
    columns = cells.columns
    unknown = [header for header in columns.unknown() if header not in left_out]
    if not any(name in columns for name in variables):
        if "--choice" in columns or not unknown:
            return "exits"
        raise ValueError(
            f"no column is named {variables[0]!r} or 'choice', and the meaning of "
            f"{listed(unknown)} is not known: pass {option_for(variables[0])} for positions, "
            "--choice COLUMN for exits, or --data exits if their walls are not known"
        )
    if "--choice" in columns or "--censored" in columns:
        raise ValueError("it has both positions and exits: pass --data series, snapshots or exits")
    paths = _paths(cells)
    is_linked = len(np.unique(paths)) < len(paths) and not _repeats(paths, times).any()
    if is_linked and ("--path" in columns or is_in_order(times)):
        return "series"
    if "--path" not in columns and not unknown and is_in_order(times):
        return "snapshots"
    raise ValueError(
        "it is not clear how its rows are linked: pass --data snapshots if they are independent "
        "samples, or --data series, with --path COLUMN if they follow several paths"
    )


def read_exits(
    cells: Cells,
    variables: Sequence[str],
    times: Floats,
    conditions: Conditions,
    wall_options: Sequence[str],
    measurement: Mapping[str, Any],
) -> tuple[Data, str]:
    cells.refuse("--time", times <= 0, "must be positive")
    walls, is_censored = read_endings(cells, variables, wall_options)
    data = ExitTimes(times, walls, censored=is_censored, conditions=conditions, **measurement)
    account = "exit times" + " through any wall" * (walls is None)
    return data, account + f", {is_censored.sum():,} of them censored" * bool(is_censored.any())


def read_series(
    cells: Cells, variables: Sequence[str], times: Floats, conditions: Conditions
) -> tuple[Data, str]:
    x = np.column_stack([cells.numbers(name, gaps=True) for name in variables])
    is_missed, paths = np.isnan(x).all(1), _paths(cells)
    for name, values in zip(variables, x.T, strict=True):
        fault = "has no value, and a series needs every variable in a row or none"
        cells.refuse(name, np.isnan(values) & ~is_missed, fault)
    advice = "if there are several, name their labels with --path COLUMN"
    cells.refuse("--time", _repeats(paths, times), f"repeats a time of its path: {advice}")
    if "--path" not in cells.columns and not is_in_order(times):
        raise ValueError(f"the times of a path must be in order: {advice}")
    data = TimeSeries(times, x, paths=paths, conditions=conditions)
    account = f"a series of {len(np.unique(paths)):,} path(s)"
    return data, account + f", with {is_missed.sum():,} missed observation(s)" * bool(
        is_missed.any()
    )


def read_snapshots(
    cells: Cells, variables: Sequence[str], times: Floats, conditions: Conditions
) -> tuple[Data, str]:
    cells.refuse("--time", times < 0, "must not be negative: times count from the start")
    x = np.column_stack([cells.numbers(name) for name in variables])
    account = f"snapshots at {len(np.unique(times)):,} time(s)"
    return Snapshots(times, x, conditions=conditions), account


def _paths(cells: Cells) -> NDArray[np.intp]:
    """Numbers each row's path."""
    if "--path" not in cells.columns:
        return np.zeros(len(cells), np.intp)
    labels = cells.labels("--path")
    cells.require_values("--path", labels == "")
    return np.unique(labels, return_inverse=True)[1]


def _repeats(paths: NDArray[np.intp], times: Floats) -> NDArray[np.bool_]:
    """Marks the rows that have the path and the time of an earlier one."""
    order, repeats = np.lexsort((times, paths)), np.zeros(len(times), bool)
    repeats[order[1:]] = (np.diff(paths[order]) == 0) & (np.diff(times[order]) == 0)
    return repeats
