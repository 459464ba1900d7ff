"""Converts users' arrays and data frames to plain NumPy columns, and back."""

import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from driftwell.estimators.tables.scatter import with_cells, with_metadata_of

# An array, a list of rows, or a data frame of any library that Narwhals knows.
TableLike = Any
# Numbers are float64 with NaN for a gap. All else is objects, with None for a gap, and so are
# integers that a float would round.
Cells = np.ndarray
# For a column's index: the rows to write, and their new values.
Changes = Mapping[int, tuple[np.ndarray, np.ndarray]]

_CATEGORICAL = (nw.Categorical, nw.Enum)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class InputTable:
    """A user's array or data frame, as `names` and NumPy `columns`. It is never written to.

    `is_categorical` tells the columns of a categorical type. `index_names` are the columns in
    which an Arrow table holds the index of a pandas frame.
    """

    def __init__(self, table: TableLike, name: str = "X", fewest_rows: int = 1) -> None:
        self.has_names = nw.dependencies.is_into_dataframe(table)
        notes = table.schema.pandas_metadata if nw.dependencies.is_pyarrow_table(table) else None
        self.index_names = (notes or {}).get("index_columns", [])
        if self.has_names:
            self._frame = nw.from_native(table, eager_only=True)
            self.names: list[Any] = list(self._frame.columns)
            if self._frame.implementation.is_polars():
                # Polars reads a name such as * or ^a.*$ as a pattern.
                places = [str(place) for place in range(len(self.names))]
                self._frame = nw.from_native(_polars_renamed(table, places), eager_only=True)
            self.columns = [_series_cells(series) for series in self._frame.iter_columns()]
            self.is_categorical = [d in _CATEGORICAL for d in self._frame.schema.dtypes()]
            if len(self._frame) < fewest_rows or not self.names:
                raise ValueError(
                    f"{name} needs a column and {fewest_rows} row(s), found {self._frame.shape}"
                )
        else:
            # The commands read data frames, and need not wait a second for this import.
            from sklearn.utils.validation import check_array

            if hasattr(table, "collect"):
                raise ValueError(f"{name} is a lazy table: call its collect() first")
            if np.ma.isMaskedArray(table):
                table = np.ma.filled(table.astype(float), np.nan)
            # NumPy would turn the numbers of a list that also holds text into text.
            mixed = isinstance(table, list) and np.asarray(table).dtype.kind in "US"
            self._array = check_array(
                np.array(table, object) if mixed else table,
                dtype=None,
                ensure_all_finite=False,
                ensure_min_samples=fewest_rows,
                input_name=name,
            )
            self.names = list(range(self._array.shape[1]))
            self.columns = [_array_cells(column) for column in self._array.T]
            self.is_categorical = [False] * len(self.names)
        for label, cells in zip(self.names, self.columns, strict=True):
            if is_numeric(cells) and np.isinf(cells).any():
                raise ValueError(f"column {label!r} of {name} contains infinity")

    def __len__(self) -> int:
        return len(self.columns[0])

    def by_index[Value](self, option: str, given: Mapping[Any, Value] | None) -> dict[int, Value]:
        """Returns an option that the user keyed by names or indices, keyed by indices."""
        if not isinstance(given, Mapping | None):
            raise ValueError(f"{option} must map columns to values, found {given!r:.80}")
        places = {i: i for i in range(len(self.names))} | {n: i for i, n in enumerate(self.names)}
        for key in (given or {}).keys() - places.keys():
            raise ValueError(
                f"{option} names the column {key!r}, which is not among {self.names!s:.300}"
            )
        return {places[key]: value for key, value in (given or {}).items()}

    def changed(self, changes: Changes) -> TableLike:
        """Returns a copy with the changes. A column keeps its type if that can hold them."""
        if self.has_names:
            new = [with_cells(self._frame[:, index], *change) for index, change in changes.items()]
            table = (self._frame.with_columns(new) if new else self._frame.clone()).to_native()
            if self._frame.implementation.is_pyarrow():
                return with_metadata_of(self._frame.to_native(), table)
            is_polars = self._frame.implementation.is_polars()
            return _polars_renamed(table, self.names) if is_polars else table
        kinds = {values.dtype.kind for _, values in changes.values()}
        holds = self._array.dtype.kind in "fO" or not kinds
        is_mixed = "O" in kinds or not (holds or all(map(is_numeric, self.columns)))
        array = self._array.astype(object if is_mixed else self._array.dtype if holds else float)
        for index, (rows, values) in changes.items():
            array[rows, index] = values
        return array


def is_numeric(cells: Cells) -> bool:
    return cells.dtype.kind == "f"


def gaps_in(cells: Cells) -> np.ndarray:
    return np.isnan(cells) if is_numeric(cells) else np.array([c is None for c in cells], bool)


def are_whole(numbers: np.ndarray) -> bool:
    return bool((numbers == numbers.round()).all())


def as_numbers(cells: Cells) -> Cells:
    """Rounds long integers to floats, for a column that is known to be a measurement."""
    is_long = not is_numeric(cells) and all(map(_is_number, cells))
    return cells.astype(float) if is_long else cells


def printable(text: object) -> str:
    """Spells out the characters that a terminal would obey, as in \\x1b."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def _polars_renamed(table: TableLike, names: list[str]) -> Any:
    table = table.clone()
    table.columns = names
    return table


def _series_cells(series: nw.Series) -> Cells:
    if str(getattr(series.to_native(), "dtype", "")).startswith("Sparse"):
        raise ValueError(f"column {series.name!r} is sparse: make it dense first")
    if series.dtype in (nw.Int64, nw.UInt64):
        cells = _array_cells(series.fill_null(0).to_numpy())
        cells[series.is_null().to_numpy()] = np.nan if is_numeric(cells) else None
        return cells
    if series.dtype.is_numeric() and series.dtype not in (nw.Int128, nw.UInt128):
        return np.asarray(series.cast(nw.Float64).fill_null(np.nan).to_numpy(), float)
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return cells if series.dtype in _CATEGORICAL else _array_cells(cells)


def _array_cells(values: np.ndarray) -> Cells:
    if values.dtype.kind in "iuf":
        is_long = values.dtype.kind != "f" and np.abs(values, dtype=float).max(initial=0) >= 2**53
        return values.astype(object if is_long else float)
    cells = values.astype(object)
    missing = getattr(nw.dependencies.get_pandas(), "NA", None)
    cells[[c is missing or (isinstance(c, Real | Decimal) and c != c) for c in cells]] = None
    if any(isinstance(c, Integral) and abs(int(c)) >= 2**53 for c in cells):
        return cells
    return as_numbers(cells)


def _is_number(cell: object) -> bool:
    return cell is None or (isinstance(cell, Real | Decimal) and not isinstance(cell, bool))
