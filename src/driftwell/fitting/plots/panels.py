"""Sorts the rows of a data set into a few panels, by their conditions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwell.core.arrays import Floats, take
from driftwell.fitting.data.base import Conditions, labels_of

Indices = NDArray[np.intp]
# A histogram of fewer rows says little, so smaller groups are pooled.
FEWEST_ROWS = 100
# Each stand-in costs a solve, or a simulation.
POOLED_PANELS, MOST_STAND_INS = 3, 8
LONGEST_VALUE = 24


class Panel(NamedTuple):
    """Some rows. The model's law for them is a mixture of its laws at the rows `stand_ins`."""

    title: str
    rows: Indices
    stand_ins: Indices
    shares: Floats


def panels_of(conditions: Conditions, count: int, most: int) -> tuple[list[Panel], str]:
    """Returns at most `most` panels for `count` rows, and a remark if any rows are left out."""
    labels, remark = labels_of(conditions.values(), count), ""
    sizes = np.bincount(labels)
    large = np.flatnonzero(sizes >= FEWEST_ROWS)
    if len(sizes) <= most:
        groups = [labels == label for label in range(len(sizes))]
    elif len(large) >= POOLED_PANELS and sizes[large].sum() > count / 2:
        groups = [labels == label for label in evenly(large, most)]
        remark = f", {len(groups)} of {len(sizes):,} groups"
    else:
        first = next(values for values in conditions.values() if (values != values[0]).any())
        _, which, counts = np.unique(first, return_inverse=True, return_counts=True)
        bins = (POOLED_PANELS * (counts.cumsum() - counts / 2) // count)[which]
        groups = [bins == number for number in np.unique(bins)]
    varying = {k: v for k, v in conditions.items() if k == "t" or (v != v[0]).any()}
    return [_panel(varying, np.flatnonzero(group), labels) for group in groups], remark


def _panel(conditions: Conditions, rows: Indices, labels: Indices) -> Panel:
    _, firsts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
    if len(firsts) > MOST_STAND_INS:
        middles = (np.arange(MOST_STAND_INS) + 0.5) / MOST_STAND_INS
        firsts = np.argsort(labels[rows], kind="stable")[(middles * len(rows)).astype(int)]
        counts = np.ones(MOST_STAND_INS, int)
    own = take(conditions, rows)
    title = "\n".join(_span(name, own[name]) for name in list(conditions)[:3])
    return Panel(title, rows, rows[firsts], counts / counts.sum())


def _span(name: str, values: NDArray[Any]) -> str:
    levels = np.unique(values)
    if values.dtype.kind not in "bU":
        return f"{name} = {levels[0]:.4g}" + f" to {levels[-1]:.4g}" * (len(levels) > 1)
    return (
        f"{name} = {levels[0]!s:.{LONGEST_VALUE}}"
        if len(levels) == 1
        else f"{name}: {len(levels)} pooled"
    )


def evenly(items: Indices, most: int) -> Indices:
    """Returns at most so many of the items, evenly spaced from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def bin_edges(low: float, high: float, count: int) -> Floats:
    """Returns the edges of a histogram for so many values."""
    return np.linspace(low, high, int(np.clip(1.5 * np.sqrt(count), 8, 50)) + 1)
