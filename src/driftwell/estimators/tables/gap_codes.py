"""Finds numbers such as -999 that stand for a gap, so that they are not taken as measurements."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.estimators.tables.frames import Cells, is_numeric

# The most codes at one end of a column, and the number of values from which its tail is judged.
MOST_CODES, TAIL = 4, 10
# Distances are in units of the tail's own decay length, so that a long tail may reach far. A code
# lies APART, and chance seldom gives an UNLIKELY product of its distance, cells and digits.
APART, UNLIKELY = 2, 7
# Any number but zero is suspect if this many cells hold it, so far out.
REPEATED, FAR_APART = 3, 20

_CUSTOMARY = re.compile(
    r"-?(9+(\.9+|\.25)?|9+[678]|99+0+|7+|8+|5555+|6666+|3276[78]|65535|214748364[78])|-[1-6]|-100+"
)


class SuspectedCodes(UserWarning, ValueError):
    """A table seems to mark gaps by numbers. `codes` lists them, for each column's name.

    It is a warning from the imputer, which can do without those cells, and an error from the
    adapter, which takes no gaps.
    """

    table: str
    codes: dict[Any, list[str]]

    @classmethod
    def of(cls, codes: Mapping[int, Floats], names: Sequence[Any], table: str) -> SuspectedCodes:
        texts = {names[index]: list(map(_written, found)) for index, found in codes.items()}
        name, found = next(iter(texts.items()))
        others = f" (so do {list(texts)[1:]!s:.200})" * (len(texts) > 1)
        suspicion = cls(
            f"column {name!r} of {table} holds {' and '.join(found)}, far from its other values"
            f"{others}. That looks like a code for a gap, and is not used as a measurement. "
            f"Replace it by NaN, or if it was measured, pass kinds={{{name!r}: 'number'}}"
        )
        suspicion.table, suspicion.codes = table, texts
        return suspicion


class GapCodes:
    """The suspected codes in some columns. `found` has them by index, for the columns with any."""

    def __init__(self, columns: Mapping[int, Cells]) -> None:
        self.found: dict[int, Floats] = {}
        # A column's outermost other values are all that is needed to judge a new cell.
        self._tails: dict[int, Floats] = {}
        for index, cells in columns.items():
            if is_numeric(cells):
                if len(codes := _codes_in(cells)):
                    self.found[index] = codes
                levels = np.setdiff1d(cells[~np.isnan(cells)], codes)
                self._tails[index] = np.union1d(levels[: TAIL + 1], levels[-TAIL - 1 :])

    def new_in(self, columns: Sequence[Cells]) -> dict[int, Floats]:
        """Finds further codes in new rows. No row's verdict depends on another new row."""
        new = {}
        for index, tails in self._tails.items():
            if is_numeric(cells := columns[index]):
                past = cells[(cells < tails[0]) | (cells > tails[-1])]
                past = np.setdiff1d(past, self.found.get(index, []))
                # Most measurements fail this test, which is far quicker than writing them out.
                past = past[np.isclose(1_000 * past, (1_000 * past).round(), rtol=1e-7)]
                customary = (value for value in past if _CUSTOMARY.fullmatch(_written(value)))
                if codes := [v for v in customary if v in _codes_in(np.r_[tails, v])]:
                    new[index] = np.array(codes)
        return new


def _codes_in(cells: Floats) -> Floats:
    """Returns the values at either end of a column that look like codes."""
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    found: list[float] = []
    for side in (-1, 1):
        # From the outside in, and mirrored so that they fall.
        values, repeats = side * levels[::-side], counts[::-side]
        texts = [_written(side * value) for value in values[: MOST_CODES + 1]]
        for cut in range(min(MOST_CODES, len(values) - 2), 0, -1):
            count = int(repeats[:cut].sum())
            distance = _distance(values[cut - 1], values[cut:], repeats[cut:])
            if _are_customary(texts[:cut], values[cut - 1], texts[cut]):
                digits = sum(map(str.isdigit, texts[cut - 1]))
                are_codes = (distance > APART and distance * count * digits > UNLIKELY) or (
                    side < 0 and _are_sole_negatives(count, distance, values[cut - 1 :])
                )
            else:
                is_judged = cut == 1 and values[0] != 0 and len(values) > TAIL
                are_codes = is_judged and count >= REPEATED and distance > FAR_APART
            if are_codes:
                found += list(side * values[:cut])
                break
    return np.array(found)


def _are_customary(texts: list[str], innermost: float, neighbour: str) -> bool:
    """Whether these are usual codes, unlike a low 9, an 8 with no 9, or 99.99 beside 24.99."""
    fraction, next_fraction = (text.partition(".")[2] for text in (texts[-1], neighbour))
    is_price = fraction == next_fraction == "99"
    is_plausible = innermost > 0 and texts[0] not in ("7", "8") and not is_price
    return is_plausible and all(map(_CUSTOMARY.fullmatch, texts))


def _are_sole_negatives(count: int, distance: float, mirrored: Floats) -> bool:
    """Whether these are a column's only negative values, and do not just continue it."""
    if mirrored[1] > 0 or len(mirrored) <= TAIL:
        return False
    steps = -np.diff(mirrored[: TAIL + 1])
    is_usual = count > 1 or (mirrored[0] in (1, 9) and distance > APART)
    return bool(mirrored[0] > 9 or (is_usual and steps[0] > 3 * steps[1:].min()))


def _distance(value: float, below: Floats, counts: np.ndarray) -> float:
    """Returns how far `value` is above the falling levels `below`, over their mean excess."""
    tail = below[: 1 + min(TAIL, len(below) // 2)]
    if (np.diff(tail) == -1).all():
        # On a scale of points, cells count and not levels: a well-used end point has no tail.
        cells = tail.repeat(counts[: len(tail)].clip(max=TAIL))[:TAIL]
        return float((value - tail[0]) / (cells.mean() - cells[-1] + 0.5))
    if tail[-1] > 0:
        # On a log scale even a power law decays exponentially.
        value, tail = np.log(value), np.log(tail)
    return float((value - tail[0]) / (tail[:-1].mean() - tail[-1] + 1e-300))


def _written(value: float) -> str:
    is_single = abs(value) < 2**24 and float(np.float32(value)) == value
    return np.format_float_positional(np.float32(value) if is_single else value, trim="-")
