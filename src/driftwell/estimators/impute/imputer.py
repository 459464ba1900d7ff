"""`FlowImputer`."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from driftwell.core import checks
from driftwell.core.arrays import Floats, slices
from driftwell.estimators.base import TableTransformer
from driftwell.estimators.impute.ensemble import fitted_ensemble
from driftwell.estimators.impute.gap_flow import completed, straightened
from driftwell.estimators.impute.group_effects import GroupEffects, group_effects
from driftwell.estimators.tables.columns import (
    LEAST_VARIANCE,
    Column,
    Group,
    Number,
    Running,
    column_of,
    level_indices,
)
from driftwell.estimators.tables.frames import (
    Cells,
    Changes,
    Frame,
    as_numbers,
    gaps_in,
    is_numeric,
    printable,
)
from driftwell.estimators.tables.gap_codes import SuspectedCodes
from driftwell.estimators.tables.identifiers import roles_among

MOST_WIDTH, MOST_DRAWN_VALUES = 300, 2 * 10**8
# The expected error is judged on this many rows.
JUDGED_ROWS = 1_024
# Best guesses are made for this many cells at a time, to bound the memory.
CELLS_AT_ONCE = 2**20


class FlowImputer(TableTransformer):
    """Fills the gaps (NaN, None or null) of an array or a data frame.

    A number such as -999 that looks like a code for a gap gets a warning. It stays in its cell,
    and has no part in any fill.

    Args:
        kinds: for a column's name or index, "number", "whole", "category", "group" to use its
            levels without filling it, or "other" to pass it through. Columns that are left out are
            read from their names and values.
        bounds: for a column's name or index, the (low, high) of what is filled in. None is open.
        flow: whether `sample` moves its draws by the flow, or gives its starting point.
        random_state: None, an integer or a NumPy generator.
    """

    def __init__(
        self,
        *,
        kinds: Mapping[Any, str] | None = None,
        bounds: Mapping[Any, tuple[float | None, float | None]] | None = None,
        flow: bool = True,
        random_state: Any = None,
    ) -> None:
        self.kinds, self.bounds, self.flow, self.random_state = kinds, bounds, flow, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = self._first_frame(X)
        kinds, bounds = frame.by_index("kinds", self.kinds), frame.by_index("bounds", self.bounds)
        roles = roles_among(frame)

        def read(index: int, cells: Cells) -> Column:
            options = roles.get(index), kinds.get(index), bounds.get(index)
            return column_of(frame.names[index], cells, frame.declared[index], *options)

        self._columns = [read(index, cells) for index, cells in enumerate(frame.columns)]
        numbers = [i for i, column in enumerate(self._columns) if isinstance(column, Number)]
        codes = self._fit_codes(frame, [i for i in numbers if i not in kinds])
        columns = self._without_codes(frame, codes)
        for index in (index for index in numbers if frame.names[index] in codes):
            self._columns[index] = read(index, columns[index])
        self._gaps = [int(gaps_in(c).sum()) for c in frame.columns]
        self.kinds_ = {name: c.kind for name, c in zip(frame.names, self._columns, strict=True)}
        floors = np.array([floor for column in self._columns for floor in column.floors])
        checks.count("the number of numeric columns and levels", len(floors), 0, MOST_WIDTH)
        if empty := [
            n for n, gaps in zip(frame.names, self._gaps, strict=True) if gaps == len(frame)
        ]:
            warnings.warn(f"columns with no value at all stay empty: {empty}", stacklevel=2)
        self._effects: dict[int, tuple[np.ndarray, GroupEffects]] = {}
        x, rng = self._encoded(columns), self._generator()
        parts = [x]
        for index, column in enumerate(self._columns):
            if isinstance(column, Group) and len(column.levels) > 1 and len(floors):
                groups = level_indices(column.levels, frame.columns[index])
                effects = group_effects(x, groups, floors, rng)
                self._effects[index] = column.levels, effects
                parts.append(rng.normal(effects.means[groups], effects.spreads[groups]))
        if self._effects:
            x = np.concatenate(parts, axis=1)
            floors = np.pad(floors, (0, x.shape[1] - len(floors)), constant_values=LEAST_VARIANCE)
        levels = [place for c, place in self._places() if c.kind == "category" and c.width]
        self._ensemble = fitted_ensemble(x, floors, levels, rng) if len(floors) else None
        rows = self._ensemble.rows[:JUDGED_ROWS] if self._ensemble else x
        moments, self._errors = self._moments(rows), {}
        for index, (column, place) in enumerate(self._places()):
            lacking = np.isnan(rows[:, place]).any(1)
            if column.is_filled and self._gaps[index] and lacking.any():
                predicted = moments[:, lacking, place]
                self._columns[index] = column.checked(*predicted)
                self._errors[index] = self._columns[index].error(*predicted)
        return self

    def transform(self, X: Any) -> Any:
        """The table with the best guess in each gap. A row's result depends on that row alone."""
        frame = self._frame(X)
        usable, parts = self._without_codes(frame, self._new_codes(frame)), defaultdict(list)
        for block in slices(len(frame), max(1, CELLS_AT_ONCE // len(frame.names))):
            moments = self._moments(self._encoded([cells[block] for cells in usable]))
            fills = self._fills([cells[block] for cells in frame.columns], moments, None)
            for index, (rows, values) in fills.items():
                parts[index].append((block.start + rows, values))
        changes = {}
        for index, found in parts.items():
            rows, values = map(np.concatenate, zip(*found, strict=True))
            changes[index] = rows, values
        return frame.changed(changes)

    def sample(self, X: Any, n_draws: int = 5) -> list[Any]:
        """Completed tables, whose differences show the uncertainty, for multiple imputation."""
        frame = self._frame(X)
        usable = self._without_codes(frame, self._new_codes(frame))
        most = max(1, MOST_DRAWN_VALUES // (len(frame) * len(frame.names)))
        count, x = checks.count("n_draws", n_draws, most=most), self._encoded(usable)
        numbers = [(c, place.start) for c, place in self._places() if isinstance(c, Number)]
        # Only a guessed end or a pile needs to know what is predicted.
        guessed = [index for c, index in numbers if c.ends != c.bounds or any(c.piles)]
        moments, needed = np.zeros((2, *x.shape)), np.isnan(x[:, guessed]).any(1)
        moments[:, needed] = self._moments(x[needed])
        tables = np.broadcast_to(x, (count, *x.shape))
        if self._ensemble is not None:
            rng = self._generator()
            starts = [self._encoded(usable, rng) if self._effects else x for _ in tables]
            tables = completed(self._ensemble, np.array(starts), self.flow, rng)
            piles = {i: c.encoded(np.array(c.ends))[:, 0] for c, i in numbers if any(c.piles)}
            if piles and self.flow:
                tables = straightened(self._ensemble, tables, piles, moments[1], rng)
        return [frame.changed(self._fills(frame.columns, moments, table)) for table in tables]

    def summary(self) -> str:
        """How each column was read in `fit`, its gaps, and the error expected of a best guess."""
        check_is_fitted(self)
        names, lines = [printable(name) for name in self._names], []
        width = max(map(len, names))
        for index, (name, column) in enumerate(zip(names, self._columns, strict=True)):
            line = f"{name:{width}}  {column.kind} ({column.remark})"
            if gaps := self._gaps[index]:
                line += f": {gaps:,} {'filled' if column.is_filled else 'left empty'}"
            lines.append(line + (f", {self._errors[index]}" if index in self._errors else ""))
        return "\n".join(lines)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def _without_codes(self, frame: Frame, new: dict[Any, Floats]) -> list[Cells]:
        """The columns with gaps in place of the codes of `fit`, and of those that are `new`."""
        if new:
            warnings.warn(SuspectedCodes.of(new, "X"), stacklevel=3)
        columns = list(frame.columns)
        for index, screen in self._screens.items():
            codes = np.r_[screen.codes, new.get(self._names[index], [])]
            if len(codes) and is_numeric(cells := columns[index]):
                columns[index] = np.where(np.isin(cells, codes), np.nan, cells)
        return columns

    def _places(self) -> Iterator[tuple[Column, slice]]:
        ends = np.cumsum([column.width for column in self._columns])
        return ((c, slice(end - c.width, end)) for c, end in zip(self._columns, ends, strict=True))

    def _encoded(self, columns: list[Cells], rng: np.random.Generator | None = None) -> Floats:
        """The last columns hold the groups' effects: their means, or with `rng` a draw."""
        x = np.empty((len(columns[0]), sum(column.width for column in self._columns)))
        for name, (column, place), cells in zip(self._names, self._places(), columns, strict=True):
            if isinstance(column, Number | Running) and not is_numeric(cells := as_numbers(cells)):
                raise ValueError(f"column {name!r} must hold numbers, as it did in fit")
            x[:, place] = column.encoded(cells)
        for index, (levels, effects) in self._effects.items():
            groups = level_indices(levels, columns[index])
            x = np.c_[x, effects.means[groups] if rng is None else effects.drawn(groups, rng)]
        return x

    def _moments(self, x: Floats) -> Floats:
        """Each cell's mean and variance, stacked."""
        moments, gapped = np.array([x, np.zeros_like(x)]), np.isnan(x).any(1)
        if self._ensemble is not None:
            moments[:, gapped] = self._ensemble.moments(x[gapped])
        return moments

    def _fills(self, columns: list[Cells], moments: Floats, draw: Floats | None) -> Changes:
        changes = {}
        for index, (column, place) in enumerate(self._places()):
            if column.is_filled and len(rows := np.flatnonzero(gaps_in(columns[index]))):
                fill = column.guessed if draw is None else partial(column.drawn, draw[rows, place])
                changes[index] = rows, fill(*moments[:, rows, place])
        return changes
