"""Numbers and gaps as people write them in a table."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats

GAPS = frozenset({"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "?", "\\n"})
# Among words, these may well be a level.
GAPS_AMONG_NUMBERS = frozenset(
    {"none", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "n.a.", "nil"}
)
MARKS = {".": ",", ",": "."}
_BLANKS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _pattern(decimal: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{MARKS[decimal]}{_BLANKS}]\d{{3}})+"
    return re.compile(
        rf"(?P<sign>[-+\N{{MINUS SIGN}}]?)(?P<prefix>[$€£¥] ?|)(?=[{decimal}]?\d)"
        rf"(?P<whole>{grouped}|0|[1-9]\d*|)(?:[{decimal}](?P<places>\d*))?"
        r"(?P<power>[eE][-+]?\d+|)(?P<suffix>\s?[%$€£¥]|)"
    )


_PATTERNS = {decimal: _pattern(decimal) for decimal in MARKS}


class Spelling(NamedTuple):
    """How a column writes its numbers. `places` is None for as many digits as count."""

    decimal: str
    places: int | None
    prefix: str
    suffix: str

    def written(self, value: float, finest: float = np.inf) -> str:
        """With more places than the column has, if they are needed to show a step of `finest`."""
        needed = int(max(0, np.ceil(-np.log10(finest)))) if np.isfinite(finest) else 0
        digits = (
            f"{value:.15g}" if self.places is None else f"{value:z.{max(self.places, needed)}f}"
        )
        sign, size = "-" * digits.startswith("-"), digits.removeprefix("-")
        return sign + self.prefix + size.replace(".", self.decimal) + self.suffix


class Reading(NamedTuple):
    """The distinct cells of a column under one decimal mark. `strays` are not numbers."""

    values: dict[str, float]
    strays: list[str]
    spelling: Spelling

    def numbers(self, cells: Sequence[str]) -> Floats:
        return np.array([self.values.get(cell, np.nan) for cell in cells])


def is_gap(cell: str, extra: Collection[str]) -> bool:
    """`extra` marks are the user's. One that is a whole number may also end in zeros, as -999.0."""
    return cell.lower() in GAPS or bool(extra and {cell, re.sub(r"[.,]0*$", "", cell)} & {*extra})


def reading_of(distinct: Collection[str], decimal: str) -> Reading:
    values: dict[str, float] = {}
    strays, places, units = [], 0.0, {}
    for cell in distinct:
        if found := _PATTERNS[decimal].fullmatch(cell):
            sign, prefix, whole, fraction, power, suffix = found.groups("")
            whole = whole if whole.isdigit() else re.sub(r"\D", "", whole)
            size = float(f"0{whole}.{fraction}{power}")
            values[cell] = size if sign in "+" else -size
            places = np.inf if power else max(places, len(fraction))
            units[cell] = prefix, suffix
        elif cell.lower() not in GAPS_AMONG_NUMBERS:
            strays.append(cell)
    unit = Counter(units.values()).most_common(1)[0][0] if units else ("", "")
    strays += [cell for cell in units if units[cell] != unit]
    return Reading(values, strays, Spelling(decimal, None if places > 20 else int(places), *unit))
