"""Chooses the kind of each column, and encodes its cells as numbers for the imputer's model."""

import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.tables.frames import Cells, are_whole, as_numbers, gaps_in, is_numeric
from driftwell.estimators.tables.identifiers import Role

KINDS = ("number", "whole", "category", "group", "other")
# Each level costs a column in the model. Text with more levels forms groups instead.
MOST_LEVELS, MOST_DECLARED_LEVELS = 32, 200
# With more different values than this share of its cells, a column is free text.
MOST_DISTINCT = 0.7
# In standard units. It keeps an exact relation between columns, or a repeated value, invertible.
LEAST_VARIANCE = 1e-6
# Indicators are blurred, or no component would take a row of another level.
INDICATOR_VARIANCE = 0.02
# A column whose mean is this many times its median spans decades, and is modelled as a logarithm.
SKEWED = 2.5
# An extreme value that this share of the cells take is the end of the scale.
PILED_UP = 0.03
# Unless this share of the gaps is predicted beyond it.
CONTRADICTED = 0.1

Bounds = tuple[float | None, float | None] | None

# Gauss-Hermite quadrature gives the mean of a decoded Gaussian.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass
class Column:
    """A column that passes through, and the base of the other kinds. `remark` is for the summary.

    `encoded` turns n cells into numbers of shape (n, width), with NaN for a gap. The other methods
    take the model's `means` and `variances` of those numbers, in the same shape.
    """

    remark: str
    width = 0
    kind = "other"

    def encoded(self, cells: Cells) -> Floats:
        return np.empty((len(cells), 0))

    def best_guess(self, means: Floats, variances: Floats) -> np.ndarray:
        raise NotImplementedError

    def decoded_draw(self, draw: Floats, means: Floats, variances: Floats) -> np.ndarray:
        return self.best_guess(draw, variances)

    def expected_error(self, means: Floats, variances: Floats) -> str:
        raise NotImplementedError

    @property
    def is_filled(self) -> bool:
        return self.kind not in ("group", "other")

    @property
    def floors(self) -> list[float]:
        """The least variance that the model may give each encoded number."""
        return [INDICATOR_VARIANCE if self.kind == "category" else LEAST_VARIANCE] * self.width


@dataclass
class RunningNumber(Column):
    """A running number. It is never filled, but other columns may have a trend along it."""

    centre: float
    spread: float
    width = 1

    def encoded(self, cells: Cells) -> Floats:
        return ((cells - self.centre) / self.spread)[:, None]


@dataclass
class Group(Column):
    """A column that says which rows belong together, such as a clinic. It is never filled."""

    levels: np.ndarray
    kind = "group"


@dataclass
class Category(Column):
    """A column of a few levels, each of which is encoded as an indicator of 0 or 1."""

    levels: np.ndarray
    kind = "category"

    def __post_init__(self) -> None:
        self.width = len(self.levels) if len(self.levels) > 1 else 0

    def encoded(self, cells: Cells) -> Floats:
        # A level that was never seen says nothing, like a gap.
        indicators = np.r_[np.eye(len(self.levels), self.width), np.full((1, self.width), np.nan)]
        return indicators[level_indices(self.levels, cells)]

    def best_guess(self, means: Floats, variances: Floats) -> np.ndarray:
        return self.levels[means.argmax(1) if self.width else np.zeros(len(means), int)]

    def expected_error(self, means: Floats, variances: Floats) -> str:
        return f"about {level_probabilities(means).max(1).mean() if self.width else 1:.0%} right"


@dataclass
class Number(Column):
    """A measurement x, encoded as z = (x - centre) / spread.

    With a `knee`, arcsinh(x / knee) stands for x, which is a logarithm for large values. `bounds`
    always hold. `ends` are guessed bounds, which give way to a cell that is predicted beyond them.
    `piles` says for each end whether many cells lie exactly on it. No cell seen is larger in
    size than `largest`.
    """

    centre: float
    spread: float
    knee: float
    bounds: tuple[float, float]
    ends: tuple[float, float]
    piles: tuple[bool, bool]
    largest: float
    kind: str = "number"
    width = 1

    def encoded(self, cells: Cells) -> Floats:
        values = np.arcsinh(cells / self.knee) if self.knee else cells
        return ((values - self.centre) / self.spread)[:, None]

    def drop_contradicted_ends(self, means: Floats, variances: Floats) -> None:
        """Drops a guessed end that many gaps lie beyond, since the gaps are why none was seen."""
        passed = self._beyond(means, variances / 16).mean(0) > CONTRADICTED
        passed &= np.not_equal(self.ends, self.bounds)
        self.ends = tuple(np.where(passed, self.bounds, self.ends))
        self.remark, self.piles = _span(self.ends), tuple(~passed & self.piles)

    def best_guess(self, means: Floats, variances: Floats) -> Floats:
        values = self._at_nodes(means, variances * bool(self.knee)) @ _WEIGHTS
        return self._clipped(values, means, variances)

    def decoded_draw(self, draw: Floats, means: Floats, variances: Floats) -> Floats:
        values = self._decoded(draw, means, variances)[:, 0]
        for end in np.compress(self.piles, self.ends):
            # The model blurs a pile by its least variance, and decoding rounds.
            values[((draw - self.encoded(np.array([end]))) ** 2)[:, 0] < 9 * LEAST_VARIANCE] = end
        return self._clipped(values, means, variances)

    def expected_error(self, means: Floats, variances: Floats) -> str:
        misses = self._at_nodes(means, variances) - self.best_guess(means, variances)[:, None]
        return f"off by about {float(f'{np.median(misses**2 @ _WEIGHTS) ** 0.5:.2g}'):g}"

    def _decoded(self, z: Floats, means: Floats, variances: Floats) -> Floats:
        values = self.centre + self.spread * z
        if not self.knee:
            return values
        # A Gaussian tail explodes under sinh, so pass the largest size only as far as is sure.
        sure = np.abs(self.centre + self.spread * means) - self.spread * np.sqrt(variances)
        most = np.maximum(np.arcsinh(self.largest / self.knee), sure)
        return self.knee * np.sinh(values.clip(-most, most))

    def _at_nodes(self, means: Floats, variances: Floats) -> Floats:
        nodes = means + np.sqrt(variances) * _NODES
        return self._decoded(nodes, means, variances).clip(*self.bounds)

    def _beyond(self, means: Floats, variances: Floats) -> np.ndarray:
        """Tells for each cell and each end whether the mean is a standard deviation past it."""
        past = (means - self.encoded(np.array(self.ends)).T) * [-1, 1]
        return past > np.sqrt(variances) + 0.02

    def _clipped(self, values: Floats, means: Floats, variances: Floats) -> Floats:
        values = values.clip(*np.where(self._beyond(means, variances), self.bounds, self.ends).T)
        return values.round() + 0.0 if self.kind == "whole" else values


def level_indices(levels: np.ndarray, cells: Cells) -> np.ndarray:
    """Returns each cell's index among the levels, or -1."""
    places = {_composed(level): place for place, level in enumerate(levels.tolist())}
    return np.array([places.get(_composed(cell), -1) for cell in cells.tolist()], int)


def level_probabilities(indicators: Floats) -> Floats:
    """Turns the means of a category's indicators into probabilities."""
    odds = np.maximum(indicators, 1e-9)
    return odds / odds.sum(1, keepdims=True)


def read_column(
    name: object, cells: Cells, is_typed: bool, role: Role | None, kind: str | None, bounds: Bounds
) -> Column:
    """Chooses how to read a column. `is_typed` says that its data type is categorical."""
    seen = cells[~gaps_in(cells)]
    if kind is not None:
        checks.choice(f"the kind of column {name!r}", kind, KINDS)
    if kind == "other" or not len(seen):
        return Column("as asked" if len(seen) else "no value at all")
    if kind in ("number", "whole") or (kind is None and bounds is not None):
        if not is_numeric(seen := as_numbers(seen)):
            raise ValueError(f"column {name!r} must hold numbers, found {seen[0]!r:.40}")
        return _numeric(name, seen, kind, bounds)
    if kind is None and role == Role.DATES:
        return Column(role)
    if kind is None and role == Role.RUNNING and len(np.unique(seen)) > len(seen) / 2:
        return RunningNumber(role, seen.mean(), seen.std())
    if kind is None and role in (None, Role.CALENDAR) and is_numeric(seen):
        return _numeric(name, seen, kind, bounds)
    if not is_typed and not all(
        isinstance(cell, str | bool | np.bool_ | int | float) for cell in seen
    ):
        return Column("neither numbers nor text")
    levels = _levels(seen)
    count = f"{len(levels):,} level{'s' * (len(levels) > 1)}"
    if kind == "category":
        checks.count(f"the number of levels of {name!r}", len(levels), most=MOST_DECLARED_LEVELS)
    if kind == "group" and len(levels) == len(seen):
        raise ValueError(f"column {name!r} cannot form groups: none of its values repeats")
    if kind is not None:
        return (Category if kind == "category" else Group)(count, levels)
    repeats = len(levels) <= MOST_DISTINCT * len(seen)
    if role not in (None, Role.CODES):
        return Group(f"{role}, {count}", levels) if repeats else Column(role)
    if is_typed or isinstance(levels[0], bool | np.bool_):
        if len(levels) <= MOST_DECLARED_LEVELS:
            return Category(count, levels)
    elif repeats and 2 * len(seen) < len(cells):
        return Column("text that is mostly empty")
    if not repeats:
        return Column(f"{role or 'text'} with {len(levels):,} different values")
    return (Category if len(levels) <= MOST_LEVELS else Group)(count, levels)


def _levels(seen: Cells) -> np.ndarray:
    """Returns the sorted levels, each in its commonest spelling."""
    spellings = {_composed(cell): cell for cell, _ in Counter(seen.tolist()).most_common()[::-1]}
    return np.array([spellings[key] for key in sorted(spellings, key=str)], seen.dtype)


def _composed(cell: object) -> object:
    # An accent may be stored within its letter or after it.
    return unicodedata.normalize("NFC", cell) if isinstance(cell, str) else cell


def _numeric(name: object, seen: Floats, kind: str | None, bounds: Bounds) -> Column:
    levels, counts = np.unique(seen, return_counts=True)
    # Past 2^53 every float is whole.
    is_whole = are_whole(levels) and bool(np.abs(levels).max() < 2**53)
    if len(levels) == 1:
        return Category("constant", levels)
    if kind is None and len(levels) == 2 and (counts.sum() >= 10 or levels.tolist() == [0, 1]):
        return Category("2 levels", levels)
    firm = 0.0 if levels[0] >= 0 else -np.inf, 0.0 if levels[-1] <= 0 else np.inf
    piles = counts[[0, -1]] >= max(3, PILED_UP * len(seen))
    low, high = np.where(piles, levels[[0, -1]], firm)
    if levels[0] >= 0:
        # Shares and percentages that come near their end.
        high = min([high, *(end for end in (1.0, 100.0) if 0.98 * end <= levels[-1] <= end)])
    if bounds is not None:
        low, high = firm = _bounds(name, bounds)
        piles &= levels[[0, -1]] == firm
    sizes = np.abs(seen[seen != 0])
    knee = np.quantile(sizes, 0.1) if sizes.mean() > SKEWED * np.median(sizes) else 0.0
    values = np.arcsinh(seen / knee) if knee else seen
    kind = kind or ("whole" if is_whole else "number")
    scale, ends = (values.mean(), values.std(), knee), (low, high)
    return Number(_span(ends), *scale, firm, ends, tuple(piles), sizes.max(), kind)


def _span(ends: tuple[float, float]) -> str:
    named = zip(("from", "up to"), ends, strict=True)
    return " ".join(f"{word} {end:g}" for word, end in named if np.isfinite(end)) or "unbounded"


def _bounds(name: object, given: Bounds) -> tuple[float, float]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise ValueError(f"the bounds of {name!r} must be (low, high), found {given!r:.60}")
    ends = (far if end is None else end for end, far in zip(given, (-np.inf, np.inf), strict=True))
    (low,), (high,) = checks.interval(*ends, infinite=True)
    return low, high
