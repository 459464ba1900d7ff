"""Between users' tables, of any library, and plain columns."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array

from driftwell.estimators.scatter import scattered

# Numbers are float64 with NaN for a gap. All else is objects, with None for a gap.
Cells = np.ndarray
# For a column's index: the rows to write, and their new values.
Changes = Mapping[int, tuple[np.ndarray, np.ndarray]]


class Frame:
    """An array, or a data frame that Narwhals knows. Its cells are never written to."""

    def __init__(self, table: Any, name: str = "X", fewest_rows: int = 1) -> None:
        self.has_names = nw.dependencies.is_into_dataframe(table)
        if self.has_names:
            self._frame = nw.from_native(table, eager_only=True)
            self.names: list[Any] = list(self._frame.columns)
            self.columns = [_series_cells(series) for series in self._frame.iter_columns()]
            self.declared = [d in (nw.Categorical, nw.Enum) for d in self._frame.schema.dtypes()]
            if len(self._frame) < fewest_rows or not self.names:
                raise ValueError(
                    f"{name} needs a column and {fewest_rows} row(s), found {self._frame.shape}"
                )
        else:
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
            self.declared = [False] * len(self.names)
        for label, cells in zip(self.names, self.columns, strict=True):
            if is_numeric(cells) and np.isinf(cells).any():
                raise ValueError(f"column {label!r} of {name} contains infinity")

    def __len__(self) -> int:
        return len(self.columns[0])

    def changed(self, changes: Changes) -> Any:
        """A table of the same kind. A column keeps its type if that can hold the new values."""
        if self.has_names:
            new = [scattered(self._frame[:, index], *change) for index, change in changes.items()]
            return (self._frame.with_columns(new) if new else self._frame.clone()).to_native()
        kinds = {values.dtype.kind for _, values in changes.values()}
        holds = self._array.dtype.kind in "fO" or not kinds
        array = self._array.astype(
            object if "O" in kinds else self._array.dtype if holds else float
        )
        for index, (rows, values) in changes.items():
            array[rows, index] = values
        return array


def is_numeric(cells: Cells) -> bool:
    return cells.dtype.kind == "f"


def gaps_in(cells: Cells) -> np.ndarray:
    return np.isnan(cells) if is_numeric(cells) else np.array([c is None for c in cells], bool)


def _series_cells(series: Any) -> Cells:
    if str(getattr(series.to_native(), "dtype", "")).startswith("Sparse"):
        raise ValueError(f"column {series.name!r} is sparse: make it dense first")
    if series.dtype in (nw.Int64, nw.UInt64):
        # Arrow refuses to cast a whole number that a float would round.
        return np.where(series.is_null(), np.nan, np.array(series.fill_null(0).to_numpy(), float))
    if series.dtype.is_numeric():
        return np.array(series.cast(nw.Float64).fill_null(np.nan).to_numpy(), float)
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return cells if series.dtype in (nw.Categorical, nw.Enum) else _array_cells(cells)


def _array_cells(values: np.ndarray) -> Cells:
    if values.dtype.kind in "iuf":
        return values.astype(float)
    cells = values.astype(object)
    missing = getattr(nw.dependencies.get_pandas(), "NA", None)
    cells[[c is missing or (isinstance(c, Real | Decimal) and c != c) for c in cells]] = None
    if all(c is None or (isinstance(c, Real | Decimal) and not isinstance(c, bool)) for c in cells):
        return cells.astype(float)
    return cells
