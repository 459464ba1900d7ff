"""Finds numbers such as -999 that stand for a gap, so that they are not taken as measurements."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from driftwell.core.arrays import Floats

MOST_CODES, TAIL = 4, 10
# Distances are in units of the tail's own decay length, so that a long tail may reach far. A code
# lies APART, and chance seldom gives an UNLIKELY product of its distance, cells and digits.
APART, UNLIKELY = 2, 7
# Any number but zero is suspect if this many cells hold it, so far out.
REPEATED, FAR_APART = 3, 20

_CUSTOMARY = re.compile(
    r"-?(9+(\.9+|\.25)?|9+[678]|99+0+|77+|88+|555+|666+|3276[78]|65535|214748364[78])|-[1-8]|-100+"
)


class GapCodeError(ValueError):
    """A table seems to mark gaps by numbers. `codes` holds them, for each column's name."""

    table: str
    codes: dict[Any, list[str]]


def require_no_codes(columns: Mapping[Any, Floats], table: str) -> None:
    """Refuses columns that hold a customary code far from all their other values."""
    codes = {name: found for name, cells in columns.items() if (found := _codes_in(cells))}
    if codes:
        name, found = next(iter(codes.items()))
        error = GapCodeError(
            f"column {name!r} of {table} holds {' and '.join(found)}, far from its other values, "
            "which looks like a code for a gap: replace it by NaN, or if it was measured, "
            f"pass kinds={{{name!r}: 'number'}}"
        )
        error.table, error.codes = table, codes
        raise error


def tails_of(cells: Floats) -> Floats:
    """The outermost values, which are all that `beside_tails` needs of a column."""
    levels = np.unique(cells[~np.isnan(cells)])
    return np.unique(np.r_[levels[: TAIL + 1], levels[-TAIL - 1 :]])


def beside_tails(cells: Floats, tails: Floats) -> Floats:
    """The column by which to judge new cells: the known tails, and what lies past them."""
    past = cells[(cells < tails[0]) | (cells > tails[-1])]
    return np.r_[tails, np.unique(past)] if len(past) else past


def _codes_in(cells: Floats) -> list[str]:
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    found = []
    for side in (-1, 1):
        # From the outside in, and mirrored so that they fall.
        values, repeats = side * levels[::-side], counts[::-side]
        texts = [_written(side * value) for value in values[:MOST_CODES]]
        for cut in range(min(MOST_CODES, len(values) - 2), 0, -1):
            if _are_codes(texts[:cut], int(repeats[:cut].sum()), values[cut - 1 :]):
                found += texts[:cut]
                break
    return found


def _are_codes(texts: list[str], count: int, values: Floats) -> bool:
    """`count` cells hold the `texts`. `values` start with the innermost of them."""
    if not all(map(_CUSTOMARY.fullmatch, texts)):
        is_lone = len(texts) == 1 and values[0] != 0 and len(values) > TAIL
        return is_lone and count >= REPEATED and _distance(values) > FAR_APART
    distance = _distance(values)
    # Less is asked of the only negative values of a column, unless they just continue it.
    if texts[-1].startswith("-") and values[0] > 0 >= values[1] and len(values) > TAIL:
        steps = -np.diff(values[: TAIL + 1])
        is_usual = count > 1 or (values[0] in (1, 9) and distance > APART)
        if values[0] > 9 or (is_usual and steps[0] > 3 * steps[1:].min()):
            return True
    return distance > APART and distance * count * sum(map(str.isdigit, texts[-1])) > UNLIKELY


def _distance(values: Floats) -> float:
    """From the first value to the second, over the mean excess of the tail (Hill's estimate)."""
    values = values[: 2 + min(TAIL, (len(values) - 1) // 2)]
    # On a log scale even a power law decays exponentially. A scale of consecutive points has none.
    if values[-1] > 0 and (np.diff(values[1:]) != -1).any():
        values = np.log(values)
    return float((values[0] - values[1]) / (values[1:-1].mean() - values[-1] + 1e-300))


def _written(value: float) -> str:
    is_single = abs(value) < 2**24 and float(np.float32(value)) == value
    return np.format_float_positional(np.float32(value) if is_single else value, trim="-")
