"""The scikit-learn transformer that fills the gaps of a table."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng, slices
from driftwell.estimators.base import RandomState, TableTransformer
from driftwell.estimators.impute.ensemble import MixtureEnsemble, fit_ensemble
from driftwell.estimators.impute.gap_flow import draw_gaps, match_piles
from driftwell.estimators.impute.group_effects import GroupEffects, group_effects
from driftwell.estimators.tables import columns as reading, frames
from driftwell.estimators.tables.columns import Bounds, Column, Group, Number, RunningNumber
from driftwell.estimators.tables.frames import Cells, InputTable, TableLike, gaps_in, is_numeric
from driftwell.estimators.tables.gap_codes import GapCodes, SuspectedCodes
from driftwell.estimators.tables.identifiers import roles_among

# A fit costs the cube of the encoded width, and all draws are held in memory at once.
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
        bounds: Mapping[Any, Bounds] | None = None,
        flow: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.kinds, self.bounds, self.flow, self.random_state = kinds, bounds, flow, random_state

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Reads each column's kind, and fits the joint law of the columns. `y` is ignored."""
        table = self._table_to_fit(X)
        columns = self._read_columns(table)
        self._gaps = [int(gaps_in(cells).sum()) for cells in table.columns]
        self.kinds_ = {name: c.kind for name, c in zip(table.names, self._columns, strict=True)}
        floors = np.array([floor for column in self._columns for floor in column.floors])
        checks.count("the number of numeric columns and levels", len(floors), 0, MOST_WIDTH)
        if empty := [table.names[i] for i, gaps in enumerate(self._gaps) if gaps == len(table)]:
            warnings.warn(f"columns with no value at all stay empty: {empty}", stacklevel=2)
        self._effects: dict[int, tuple[np.ndarray, GroupEffects]] = {}
        self._errors: dict[int, str] = {}
        self._ensemble = self._fit_ensemble(columns, floors) if len(floors) else None
        if self._ensemble is not None:
            self._judge_columns(self._ensemble.rows[:JUDGED_ROWS])
        return self

    def transform(self, X: TableLike) -> TableLike:
        """Fills each gap with its best guess. A row's result depends on that row alone."""
        table = self._table_like_fit(X)
        usable, parts = self._without_codes(table.columns), defaultdict(list)
        for block in slices(len(table), max(1, CELLS_AT_ONCE // len(table.names))):
            moments = self._moments(self._encoded([cells[block] for cells in usable]))
            fills = self._fills([cells[block] for cells in table.columns], moments, None)
            for index, (rows, values) in fills.items():
                parts[index].append((block.start + rows, values))
        joined = {i: list(map(np.concatenate, zip(*parts[i], strict=True))) for i in parts}
        return table.changed({index: (rows, values) for index, (rows, values) in joined.items()})

    def sample(self, X: TableLike, n_draws: int = 5) -> list[TableLike]:
        """Draws completed tables for multiple imputation. They differ by the uncertainty."""
        table = self._table_like_fit(X)
        usable = self._without_codes(table.columns)
        most = max(1, MOST_DRAWN_VALUES // (len(table) * len(table.names)))
        count, x = checks.count("n_draws", n_draws, most=most), self._encoded(usable)
        numbers = [(c, place.start) for c, place in self._places() if isinstance(c, Number)]
        # Only a guessed end or a pile needs to know what is predicted.
        guessed = [index for c, index in numbers if c.ends != c.bounds or any(c.piles)]
        moments, needed = np.zeros((2, *x.shape)), np.isnan(x[:, guessed]).any(1)
        moments[:, needed] = self._moments(x[needed])
        draws = np.broadcast_to(x, (count, *x.shape))
        if self._ensemble is not None:
            rng = self._generator()
            starts = [self._encoded(usable, rng) if self._effects else x for _ in draws]
            draws = draw_gaps(self._ensemble, np.array(starts), self.flow, rng)
            piles = {i: c.encoded(np.array(c.ends))[:, 0] for c, i in numbers if any(c.piles)}
            if piles and self.flow:
                # A cell moves within its own uncertainty, which keeps exact relations exact.
                draws = match_piles(self._ensemble, draws, piles, 2 * np.sqrt(moments[1]), rng)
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
        return columns

    def _fit_ensemble(self, columns: list[Cells], floors: Floats) -> MixtureEnsemble:
        """Fits the mixtures to the encoded columns, and to a draw of each group's effects."""
        x, rng = self._encoded(columns), self._generator()
        parts = [x]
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
        for index, (column, place) in enumerate(self._places()):
            lacking = np.isnan(rows[:, place]).any(1)
            if column.is_filled and self._gaps[index] and lacking.any():
                if isinstance(column, Number):
                    column.drop_contradicted_ends(*moments[:, lacking, place])
                self._errors[index] = column.expected_error(*moments[:, lacking, place])

    def _without_codes(self, columns: list[Cells], is_fit: bool = False) -> list[Cells]:
        """Puts gaps in place of codes, and warns of those that it has not warned of yet."""
        if new := self._codes.found if is_fit else self._codes.new_in(columns):
            warnings.warn(SuspectedCodes.of(new, self._names, "X"), stacklevel=3 + is_fit)
        columns = list(columns)
        for index, codes in (*self._codes.found.items(), *new.items()):
            if is_numeric(cells := columns[index]):
                columns[index] = np.where(np.isin(cells, codes), np.nan, cells)
        return columns

    def _places(self) -> Iterator[tuple[Column, slice]]:
        """Yields each column with the slice of an encoded row that belongs to it."""
        ends = np.cumsum([column.width for column in self._columns])
        return ((c, slice(end - c.width, end)) for c, end in zip(self._columns, ends, strict=True))

    def _encoded(self, columns: list[Cells], rng: Rng | None = None) -> Floats:
        """Encodes rows, and appends their groups' effects: the means, or with `rng` a draw."""
        x = np.empty((len(columns[0]), sum(column.width for column in self._columns)))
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
