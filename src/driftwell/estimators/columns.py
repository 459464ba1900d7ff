"""How each column of a table is read, and its form as numbers of unit spread."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.frames import Cells, gaps_in, is_numeric

KINDS = ("number", "whole", "category", "other")
MOST_LEVELS, MOST_DECLARED_LEVELS = 32, 200
# In standard units. It keeps an exact relation between columns, or a repeated value, invertible.
LEAST_VARIANCE = 1e-6
# Indicators are blurred, or no component would take a row of another level.
INDICATOR_VARIANCE = 0.02
# A column whose mean is this many times its median spans decades, and is modelled as a logarithm.
SKEWED = 2.5
# An extreme value that this share of the cells take is the end of the scale.
PILED_UP = 0.03

_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[^\W\d]{3,9})\1\d{1,4}|\d{4}-\d\d$|\d\d?:\d\d")
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id|uuid|rownames|zip)$|[a-z]I[Dd]$|^(?i:id)[\W_]")
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


@dataclass(frozen=True)
class Column:
    """One that passes through untouched, for a `reason`."""

    reason: str
    width = 0
    kind = "other"

    def encoded(self, cells: Cells) -> Floats:
        return np.empty((len(cells), 0))

    @property
    def floors(self) -> list[float]:
        return [INDICATOR_VARIANCE if self.kind == "category" else LEAST_VARIANCE] * self.width

    def guessed(self, means: Floats, variances: Floats) -> np.ndarray:
        """The best guesses from the encoded cells' moments. With no variance, it decodes."""
        raise NotImplementedError

    def error(self, means: Floats, variances: Floats) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class Category(Column):
    levels: np.ndarray
    kind = "category"

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.levels) if len(self.levels) > 1 else 0

    def encoded(self, cells: Cells) -> Floats:
        """A level that was never seen says nothing, like a gap."""
        index = {level: place for place, level in enumerate(self.levels.tolist())}
        indicators = np.r_[np.eye(len(index), self.width), np.full((1, self.width), np.nan)]
        return indicators[[index.get(cell, -1) for cell in cells.tolist()]]

    def guessed(self, means: Floats, variances: Floats) -> np.ndarray:
        return self.levels[means.argmax(1) if self.width else np.zeros(len(means), int)]

    def error(self, means: Floats, variances: Floats) -> str:
        return f"about {chances(means).max(1).mean() if self.width else 1:.0%} right"


@dataclass(frozen=True)
class Number(Column):
    """x = centre + spread z, or with a `knee`, x = knee sinh(centre + spread z)."""

    centre: float
    spread: float
    knee: float
    low: float
    high: float
    is_whole: bool
    is_piled: bool
    width = 1

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "whole" if self.is_whole else "number"

    def encoded(self, cells: Cells) -> Floats:
        values = np.arcsinh(cells / self.knee) if self.knee else cells
        return ((values - self.centre) / self.spread)[:, None]

    def guessed(self, means: Floats, variances: Floats) -> Floats:
        values = self._spread_out(means, variances * bool(self.knee)) @ _WEIGHTS / _WEIGHTS.sum()
        values = values.clip(self.low, self.high)
        return values.round() + 0.0 if self.is_whole else values

    def error(self, means: Floats, variances: Floats) -> str:
        values = self._spread_out(means, variances)
        squares = (values - self.guessed(means, variances)[:, None]) ** 2 @ _WEIGHTS
        error = np.median(squares / _WEIGHTS.sum()) ** 0.5
        return f"off by about {float(f'{error:.2g}'):g}"

    def _spread_out(self, means: Floats, variances: Floats) -> Floats:
        values = self.centre + self.spread * (means + np.sqrt(variances) * _NODES)
        return (self.knee * np.sinh(values) if self.knee else values).clip(self.low, self.high)


def is_measured(name: Any, cells: Cells) -> bool:
    """Whether a column holds numbers that are neither identifiers nor two levels."""
    return is_numeric(cells) and isinstance(column_of(name, cells, False, None, None), Number)


def chances(indicators: Floats) -> Floats:
    """Each level's probability, from its indicator's mean."""
    odds = np.maximum(indicators, 1e-9)
    return odds / odds.sum(1, keepdims=True)


def column_of(name: Any, cells: Cells, is_declared: bool, kind: str | None, bounds: Any) -> Column:
    """`is_declared` says that its type is categorical. `kind` and `bounds` are the user's."""
    seen = cells[~gaps_in(cells)]
    if kind is not None:
        checks.choice(f"the kind of column {name!r}", kind, KINDS)
    if kind == "other" or not len(seen):
        return Column("as asked" if len(seen) else "no value at all")
    if not is_numeric(cells) and (kind in ("number", "whole") or bounds is not None):
        raise ValueError(f"column {name!r} must hold numbers, found {seen[0]!r:.40}")
    if is_numeric(cells) and kind != "category":
        return _numeric(name, seen, kind, bounds)
    if not all(isinstance(cell, str | bool | np.bool_ | int | float) for cell in seen):
        return Column("neither numbers nor text")
    levels = np.array(sorted(set(seen.tolist()), key=str), cells.dtype)
    if kind == "category":
        checks.count(f"the number of levels of {name!r}", len(levels), most=MOST_DECLARED_LEVELS)
    elif is_declared or isinstance(levels[0], bool | np.bool_):
        if len(levels) > MOST_DECLARED_LEVELS:
            return Column(f"{len(levels):,} levels")
    elif all(_DATE.match(str(level)) for level in levels):
        return Column("dates or times")
    elif len(levels) > min(MOST_LEVELS, 0.7 * len(seen)):
        return Column(f"text with {len(levels):,} different values")
    elif 2 * len(seen) < len(cells):
        return Column("text that is mostly empty")
    elif _IDENTIFIER.search(str(name)):
        return Column("an identifier")
    return Category(f"{len(levels)} level{'s' * (len(levels) > 1)}", levels)


def _numeric(name: Any, seen: Floats, kind: str | None, bounds: Any) -> Column:
    levels, counts = np.unique(seen, return_counts=True)
    # Past 2^53 every float is whole.
    is_whole = bool((levels == levels.round()).all() and np.abs(levels).max() < 2**53)
    if kind is None and is_whole and _IDENTIFIER.search(str(name)):
        return Column("an identifier")
    if len(levels) == 1:
        return Category("constant", levels)
    if kind is None and len(levels) == 2 and (counts.sum() >= 10 or levels.tolist() == [0, 1]):
        return Category("2 levels", levels)
    piled = counts[[0, -1]] >= max(3, PILED_UP * len(seen))
    low = levels[0] if piled[0] else 0.0 if levels[0] >= 0 else -np.inf
    high = levels[-1] if piled[1] else 0.0 if levels[-1] <= 0 else np.inf
    if levels[0] >= 0:
        # Shares and percentages that come near their end.
        high = min([high, *(end for end in (1.0, 100.0) if 0.98 * end <= levels[-1] <= end)])
    low, high = _bounds(name, bounds, low, high)
    typical = np.median(seen[seen > 0]) if levels[0] >= 0 else np.inf
    knee = np.quantile(seen[seen > 0], 0.1) if seen.mean() > SKEWED * typical else 0.0
    values = np.arcsinh(seen / knee) if knee else seen
    is_whole = is_whole if kind is None else kind == "whole"
    ends = (f"{word} {end:g}" for word, end in (("from", low), ("up to", high)) if np.isfinite(end))
    reason = " ".join(ends) or "unbounded"
    return Number(reason, values.mean(), values.std(), knee, low, high, is_whole, bool(piled.any()))


def _bounds(name: Any, given: Any, low: float, high: float) -> tuple[float, float]:
    if given is None:
        return low, high
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise ValueError(f"the bounds of {name!r} must be (low, high), found {given!r:.60}")
    ends = (far if end is None else end for end, far in zip(given, (-np.inf, np.inf), strict=True))
    (low,), (high,) = checks.interval(*ends, infinite=True)
    return low, high
