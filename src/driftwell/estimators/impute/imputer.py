"""The scikit-learn transformer that fills the gaps of a table."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng, slices
from driftwell.estimators.base import RandomState, TableTransformer
from driftwell.estimators.impute import published
from driftwell.estimators.impute.ensemble import MixtureEnsemble, fit_ensemble, training_rows
from driftwell.estimators.impute.forests import corrected, fit_forests
from driftwell.estimators.impute.gap_flow import draw_table
from driftwell.estimators.impute.group_effects import GroupEffects, group_effects
from driftwell.estimators.impute.multiple import draw_tables
from driftwell.estimators.impute.piles import Piles
from driftwell.estimators.tables import columns as reading, frames
from driftwell.estimators.tables.columns import (
    Bounds,
    Category,
    Column,
    Group,
    Number,
    RunningNumber,
)
from driftwell.estimators.tables.frames import Cells, InputTable, TableLike, gaps_in, is_numeric
from driftwell.estimators.tables.gap_codes import GapCodes, SuspectedCodes
from driftwell.estimators.tables.identifiers import names_a_quantity, roles_among
from driftwell.estimators.tables.nominal import codes_among, may_be_codes

# A fit costs the cube of the encoded width, and all draws are held in memory at once.
MOST_WIDTH, MOST_DRAWN_VALUES = 300, 2 * 10**8
WIDTHS = {"auto": MOST_WIDTH, "published": published.MOST_WIDTH}
# The expected error is judged on this many rows.
JUDGED_ROWS = 1_024
# Best guesses are made for this many cells at a time, to bound the memory.
CELLS_AT_ONCE = 2**20


class FlowImputer(TableTransformer):
    """Fills the gaps (NaN, None or null) of an array or a data frame.

    A number such as -999 that looks like a code for a gap gets a warning. It stays in its cell,
    and has no part in any fill.

    Args:
        method: "auto" for Gaussian mixtures that forests correct, or "published" for the flow of
            Liu et al. (2024), which gives draws and assumes gaps that fall completely at random.
        kinds: for a column's name or index, "number", "whole", "category", "group" to use its
            levels without filling it, or "other" to pass it through. Columns that are left out are
            read from their names and values.
        bounds: for a column's name or index, the (low, high) of what is filled in. None is open.
        flow: whether `sample` takes sampling noise out of a lone table by the flow, and gives a
            column that piles up at an end its pile. It concerns "auto" alone.
        random_state: None, an integer or a NumPy generator.

    Attributes:
        kinds_: how each column was read.
    """

    def __init__(
        self,
        *,
        method: str = "auto",
        kinds: Mapping[Any, str] | None = None,
        bounds: Mapping[Any, Bounds] | None = None,
        flow: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.method, self.kinds, self.bounds = method, kinds, bounds
        self.flow, self.random_state = flow, random_state

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Reads each column's kind, and fits the joint law of the columns. `y` is ignored."""
        checks.choice("method", self.method, tuple(WIDTHS))
        table = self._table_to_fit(X)
        self._effects: dict[int, tuple[np.ndarray, GroupEffects]] = {}
        columns = self._read_columns(table)
        self._gaps = [int(gaps_in(cells).sum()) for cells in table.columns]
        self.kinds_ = {name: c.kind for name, c in zip(table.names, self._columns, strict=True)}
        checks.count(
            "the number of numeric columns and levels", self._width, 0, WIDTHS[self.method]
        )
        if empty := [table.names[i] for i, gaps in enumerate(self._gaps) if gaps == len(table)]:
            warnings.warn(f"columns with no value at all stay empty: {empty}", stacklevel=2)
        self._errors: dict[int, str] = {}
        self._ensemble: MixtureEnsemble | None = None
        self._flow_rows: Floats | None = None
        if self._width and self.method == "published":
            self._flow_rows = training_rows(self._encoded(columns), self._generator())
        elif self._width:
            self._ensemble = self._fit_ensemble(columns)
            places = [place for c, place in self._places() if c.is_filled and c.width]
            self._forests = fit_forests(self._ensemble, places, self._generator())
            self._judge_columns(self._ensemble.rows[:JUDGED_ROWS])
        return self

    def transform(self, X: TableLike) -> TableLike:
        """Fills each gap with its best guess. A row's result depends on that row alone.

        With method="published" it gives one draw, for which all the rows flow together.
        """
        table = self._table_like_fit(X)
        usable, parts = self._without_codes(table.columns), defaultdict(list)
        if self._flow_rows is not None:
            return self._flowed(table, self._encoded(usable), self._flow_rows, 1)[0]
        for block in slices(len(table), max(1, CELLS_AT_ONCE // len(table.names))):
            x = self._encoded([cells[block] for cells in usable])
            moments = self._corrected(x, self._moments(x))
            fills = self._fills([cells[block] for cells in table.columns], moments, None)
            for index, (rows, values) in fills.items():
                parts[index].append((block.start + rows, values))
        joined = {i: list(map(np.concatenate, zip(*parts[i], strict=True))) for i in parts}
        return table.changed({index: (rows, values) for index, (rows, values) in joined.items()})

    def sample(self, X: TableLike, n_draws: int = 5) -> list[TableLike]:
        """Draws completed tables for multiple imputation, whose analyses `dw.pool` combines.

        Ask for all of them in one call. Several tables differ by the uncertainty of the model too,
        while a lone table is made as lifelike as it can be.
        """
        table = self._table_like_fit(X)
        usable = self._without_codes(table.columns)
        most = max(1, MOST_DRAWN_VALUES // (len(table) * len(table.names)))
        count, x = checks.count("n_draws", n_draws, most=most), self._encoded(usable)
        if self._flow_rows is not None:
            return self._flowed(table, x, self._flow_rows, count)
        numbers = [(c, place.start) for c, place in self._places() if isinstance(c, Number)]
        # Only a guessed end, a pile or a logarithm needs to know what is predicted.
        guessed = [index for c, index in numbers if c.ends != c.bounds or any(c.piles) or c.knee]
        moments, needed = np.zeros((2, *x.shape)), np.isnan(x[:, guessed]).any(1)
        moments[:, needed] = self._moments(x[needed])
        draws = np.broadcast_to(x, (count, *x.shape))
        if self._ensemble is not None:
            rng = self._generator()
            draws = np.array([self._encoded(usable, rng) if self._effects else x for _ in draws])
            ends = {i: c.encoded(np.array(c.ends))[:, 0] for c, i in numbers if any(c.piles)}
            # A cell moves within its own uncertainty, which keeps exact relations exact.
            piles = Piles(ends if self.flow else {}, 2 * np.sqrt(moments[1]))
            if count > 1:
                draw_tables(self._ensemble, draws, piles, rng)
            else:
                draw_table(self._ensemble, draws[0], self.flow, rng)
                piles.match(draws, partial(self._ensemble.draw, rng=rng), self._ensemble.rows)
        return [table.changed(self._fills(table.columns, moments, draw)) for draw in draws]

    def summary(self) -> str:
        """Lists how each column was read in `fit`, its gaps, and the expected error."""
        check_is_fitted(self)
        names, lines = [frames.printable(name) for name in self._names], []
        width = max(map(len, names))
        for index, (name, column) in enumerate(zip(names, self._columns, strict=True)):
            line = f"{name:{width}}  {column.kind} ({column.remark})"
            if gaps := self._gaps[index]:
                line += f": {gaps:,} {'filled' if column.is_filled else 'left empty'}"
            lines.append(line + (f", {self._errors[index]}" if index in self._errors else ""))
        return "\n".join(lines)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def _read_columns(self, table: InputTable) -> list[Cells]:
        """Chooses each column's kind, and returns the cells with gaps in place of codes."""
        kinds, bounds = table.by_index("kinds", self.kinds), table.by_index("bounds", self.bounds)
        roles = roles_among(table)

        def read(i: int, cells: Cells) -> Column:
            options = table.is_categorical[i], roles.get(i), kinds.get(i), bounds.get(i)
            return reading.read_column(table.names[i], cells, *options)

        self._columns = [read(index, cells) for index, cells in enumerate(table.columns)]
        numbers = [i for i, column in enumerate(self._columns) if isinstance(column, Number)]
        self._codes = GapCodes({i: table.columns[i] for i in numbers if i not in kinds})
        columns = self._without_codes(table.columns, is_fit=True)
        for index in self._codes.found:
            self._columns[index] = read(index, columns[index])
        self._notice_codes(columns, set(numbers) - {*kinds, *bounds, *roles})
        return columns

    def _notice_codes(self, columns: list[Cells], undeclared: set[int]) -> None:
        """Reads whole numbers as a category where other columns show that they have no order."""
        candidates = {
            place.start: (index, seen)
            for index, (column, place) in enumerate(self._places())
            if index in undeclared and column.kind == "whole"
            if not names_a_quantity(self._names[index])
            if may_be_codes(seen := columns[index][~gaps_in(columns[index])])
        }
        if not candidates or self._width > WIDTHS[self.method]:
            return
        for start in codes_among(self._encoded(columns), list(candidates)):
            index, seen = candidates[start]
            levels = np.unique(seen)
            if self._width + len(levels) <= WIDTHS[self.method]:
                self._columns[index] = Category(f"{len(levels)} codes in no order", levels)

    def _fit_ensemble(self, columns: list[Cells]) -> MixtureEnsemble:
        """Fits the mixtures to the encoded columns, and to a draw of each group's effects."""
        x, rng = self._encoded(columns), self._generator()
        parts, floors = [x], np.array([floor for c in self._columns for floor in c.floors])
        for index, column in enumerate(self._columns):
            if isinstance(column, Group) and len(column.levels) > 1:
                groups = reading.level_indices(column.levels, columns[index])
                effects = group_effects(x, groups, floors, rng)
                self._effects[index] = column.levels, effects
                parts.append(rng.normal(effects.means[groups], effects.spreads[groups]))
        x = np.concatenate(parts, axis=1) if self._effects else x
        floors = np.r_[floors, np.full(x.shape[1] - len(floors), reading.LEAST_VARIANCE)]
        levels = [place for c, place in self._places() if c.kind == "category" and c.width]
        return fit_ensemble(x, floors, levels, rng)

    def _judge_columns(self, rows: Floats) -> None:
        moments = self._moments(rows)
        guesses = self._corrected(rows, moments)
        for index, (column, place) in enumerate(self._places()):
            lacking = np.isnan(rows[:, place]).any(1)
            if column.is_filled and self._gaps[index] and lacking.any():
                if isinstance(column, Number):
                    column.drop_contradicted_ends(*moments[:, lacking, place])
                self._errors[index] = column.expected_error(*guesses[:, lacking, place])

    def _without_codes(self, columns: list[Cells], is_fit: bool = False) -> list[Cells]:
        """Puts gaps in place of codes, and warns of those that it has not warned of yet."""
        if new := self._codes.found if is_fit else self._codes.new_in(columns):
            warnings.warn(SuspectedCodes.of(new, self._names, "X"), stacklevel=3 + is_fit)
        columns = list(columns)
        for index, codes in (*self._codes.found.items(), *new.items()):
            if is_numeric(cells := columns[index]):
                columns[index] = np.where(np.isin(cells, codes), np.nan, cells)
        return columns

    @property
    def _width(self) -> int:
        return sum(column.width for column in self._columns)

    def _places(self) -> Iterator[tuple[Column, slice]]:
        """Yields each column with the slice of an encoded row that belongs to it."""
        ends = np.cumsum([column.width for column in self._columns])
        return ((c, slice(end - c.width, end)) for c, end in zip(self._columns, ends, strict=True))

    def _encoded(self, columns: list[Cells], rng: Rng | None = None) -> Floats:
        """Encodes rows, and appends their groups' effects: the means, or with `rng` a draw."""
        x = np.empty((len(columns[0]), self._width))
        for name, (column, place), cells in zip(self._names, self._places(), columns, strict=True):
            needs_numbers = isinstance(column, Number | RunningNumber)
            if needs_numbers and not is_numeric(cells := frames.as_numbers(cells)):
                raise ValueError(f"column {name!r} must hold numbers, as it did in fit")
            x[:, place] = column.encoded(cells)
        for index, (levels, effects) in self._effects.items():
            groups = reading.level_indices(levels, columns[index])
            x = np.c_[x, effects.means[groups] if rng is None else effects.drawn(groups, rng)]
        return x

    def _moments(self, x: Floats) -> Floats:
        """Returns each encoded cell's mean and variance, with shape (2, n, d)."""
        moments, gapped = np.array([x, np.zeros_like(x)]), np.isnan(x).any(1)
        if self._ensemble is not None:
            moments[:, gapped] = self._ensemble.moments(x[gapped])
        return moments

    def _corrected(self, x: Floats, moments: Floats) -> Floats:
        if self._ensemble is None or not self._forests:
            return moments
        return corrected(self._ensemble, self._forests, x, moments)

    def _flowed(self, table: InputTable, x: Floats, fitted: Floats, count: int) -> list[TableLike]:
        rng, moments = self._generator(), np.zeros((2, *x.shape))
        draws = (published.flowed_table(x, fitted, rng) for _ in range(count))
        return [table.changed(self._fills(table.columns, moments, draw)) for draw in draws]

    def _fills(self, columns: list[Cells], moments: Floats, draw: Floats | None) -> frames.Changes:
        changes = {}
        for index, (column, place) in enumerate(self._places()):
            if column.is_filled and len(rows := np.flatnonzero(gaps_in(columns[index]))):
                predicted = moments[:, rows, place]
                if draw is None:
                    changes[index] = rows, column.best_guess(*predicted)
                else:
                    changes[index] = rows, column.decoded_draw(draw[rows, place], *predicted)
        return changes
