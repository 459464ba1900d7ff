"""`FlowImputer`."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.base import TableTransformer
from driftwell.estimators.columns import Column, Number, column_of
from driftwell.estimators.ensemble import fitted_ensemble
from driftwell.estimators.frames import Frame, gaps_in, is_numeric
from driftwell.estimators.gap_flow import completed, straightened

MOST_WIDTH, MOST_DRAWN_VALUES = 300, 2 * 10**8
# The expected error is judged on this many rows.
JUDGED_ROWS = 1_024


class FlowImputer(TableTransformer):
    """Fills the gaps (NaN, None or null) of an array or a data frame.

    Args:
        kinds: for a column's name or index, "number", "whole", "category", or "other" to pass it
            through. Columns that are left out are read from their values.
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
        kinds, bounds = (
            _by_index(name, getattr(self, name), frame) for name in ("kinds", "bounds")
        )
        read = zip(frame.names, frame.columns, frame.declared, strict=True)
        self._columns = [column_of(*c, kinds.get(i), bounds.get(i)) for i, c in enumerate(read)]
        self._gaps = [int(gaps_in(c).sum()) for c in frame.columns]
        self.kinds_ = {name: c.kind for name, c in zip(frame.names, self._columns, strict=True)}
        floors = np.array([floor for column in self._columns for floor in column.floors])
        checks.count("the number of numeric columns and levels", len(floors), 0, MOST_WIDTH)
        if empty := [
            n for n, gaps in zip(frame.names, self._gaps, strict=True) if gaps == len(frame)
        ]:
            warnings.warn(f"columns with no value at all stay empty: {empty}", stacklevel=2)
        x, rng = self._encoded(frame), self._generator()
        levels = [place for c, place in self._places() if c.kind == "category" and c.width]
        self._ensemble = fitted_ensemble(x, floors, levels, rng) if len(floors) else None
        rows = self._ensemble.rows[:JUDGED_ROWS] if self._ensemble else x
        moments, self._errors = self._moments(rows), {}
        for index, (column, place) in enumerate(self._places()):
            if (lacking := np.isnan(rows[:, place]).any(1)).any():
                predicted = moments[:, lacking, place]
                self._columns[index] = column.checked(*predicted)
                self._errors[index] = self._columns[index].error(*predicted)
        return self

    def transform(self, X: Any) -> Any:
        """The table with the best guess in each gap. A row's result depends on that row alone."""
        frame = self._frame(X)
        return self._filled(frame, self._moments(self._encoded(frame)), None)

    def sample(self, X: Any, n_draws: int = 5) -> list[Any]:
        """Completed tables, whose differences show the uncertainty, for multiple imputation."""
        frame = self._frame(X)
        most = max(1, MOST_DRAWN_VALUES // (len(frame) * len(frame.names)))
        count, x = checks.count("n_draws", n_draws, most=most), self._encoded(frame)
        numbers = [(c, place.start) for c, place in self._places() if isinstance(c, Number)]
        # Only a guessed end or a pile needs to know what is predicted.
        guessed = [index for c, index in numbers if c.ends != c.bounds or any(c.piles)]
        moments, needed = np.zeros((2, *x.shape)), np.isnan(x[:, guessed]).any(1)
        moments[:, needed] = self._moments(x[needed])
        tables = np.broadcast_to(x, (count, *x.shape))
        if self._ensemble is not None:
            rng = self._generator()
            tables = completed(self._ensemble, x, count, self.flow, rng)
            piles = {i: c.encoded(np.array(c.ends))[:, 0] for c, i in numbers if any(c.piles)}
            if piles and self.flow:
                tables = straightened(self._ensemble, tables, piles, moments[1], rng)
        return [self._filled(frame, moments, table) for table in tables]

    def summary(self) -> str:
        """How each column was read in `fit`, its gaps, and the error expected of a best guess."""
        check_is_fitted(self)
        width, lines = max(len(str(name)) for name in self._names), []
        for index, (name, column) in enumerate(zip(self._names, self._columns, strict=True)):
            line = f"{name!s:{width}}  {column.kind} ({column.remark})"
            if gaps := self._gaps[index]:
                line += f": {gaps:,} {'left empty' if column.kind == 'other' else 'filled'}"
            lines.append(line + (f", {self._errors[index]}" if index in self._errors else ""))
        return "\n".join(lines)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def _places(self) -> Iterator[tuple[Column, slice]]:
        ends = np.cumsum([column.width for column in self._columns])
        return ((c, slice(end - c.width, end)) for c, end in zip(self._columns, ends, strict=True))

    def _encoded(self, frame: Frame) -> Floats:
        parts = []
        for name, column, cells in zip(frame.names, self._columns, frame.columns, strict=True):
            if isinstance(column, Number) and not is_numeric(cells):
                raise ValueError(f"column {name!r} must hold numbers, as it did in fit")
            parts.append(column.encoded(cells))
        return np.concatenate(parts, axis=1)

    def _moments(self, x: Floats) -> Floats:
        """Each cell's mean and variance, stacked."""
        moments, gapped = np.array([x, np.zeros_like(x)]), np.isnan(x).any(1)
        if self._ensemble is not None:
            moments[:, gapped] = self._ensemble.moments(x[gapped])
        return moments

    def _filled(self, frame: Frame, moments: Floats, draw: Floats | None) -> Any:
        changes = {}
        for index, (column, place) in enumerate(self._places()):
            rows = np.flatnonzero(gaps_in(frame.columns[index]))
            if column.kind != "other" and len(rows):
                fill = column.guessed if draw is None else partial(column.drawn, draw[rows, place])
                changes[index] = rows, fill(*moments[:, rows, place])
        return frame.changed(changes)


def _by_index(option: str, given: Any, frame: Frame) -> dict[int, Any]:
    if not isinstance(given, Mapping | None):
        raise ValueError(f"{option} must map columns to values, found {given!r:.80}")
    places = dict(enumerate(range(len(frame.names)))) | {n: i for i, n in enumerate(frame.names)}
    for key in (given or {}).keys() - places.keys():
        raise ValueError(
            f"{option} names the column {key!r}, which is not among {frame.names!s:.300}"
        )
    return {places[key]: value for key, value in (given or {}).items()}
