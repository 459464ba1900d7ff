"""Writes new cells into a copy of a data frame's column, whose type stays if it can."""

import json
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

_WORDS = (nw.Categorical, nw.Enum, nw.Boolean, nw.String)


def with_cells(series: nw.Series, rows: np.ndarray, values: np.ndarray) -> nw.Series:
    dtype, backend, native = series.dtype, series.implementation, series.to_native()
    is_bare = series.is_null().all() and dtype not in _WORDS
    if is_bare and (values.dtype.kind != "f" or not dtype.is_numeric()):
        # A column of gaps alone has no type to keep.
        return nw.new_series(series.name, values.tolist(), backend=backend)
    if dtype.is_integer() and values.dtype == object:
        # These are levels that a float would round.
        return series.scatter(rows, nw.new_series("new", values.tolist(), dtype, backend=backend))
    if dtype.is_numeric():
        series = _widened(series, values := values.astype(float))
        new = nw.new_series("new", values, backend=backend).cast(series.dtype)
        return series.scatter(rows, new)
    cells = values.tolist()
    if dtype == nw.Object and any(isinstance(cell, Decimal) for cell in native):
        cells = [Decimal(f"{cell:.15g}") if type(cell) is float else cell for cell in cells]
    if backend.is_pandas() and native.dtype == "category":
        series = _with_levels(series, cells)
    stored = native.type if backend.is_pyarrow() else getattr(native.dtype, "pyarrow_dtype", None)
    if str(stored).startswith(("dictionary", "string_view")):
        return _rebuilt(series, rows, cells)
    return series.scatter(rows, cells)


def with_metadata_of(old: pa.Table, new: pa.Table) -> pa.Table:
    """Returns the Arrow table `new` with the metadata of `old`, from which it was made."""
    fields = [f.with_type(kind) for f, kind in zip(old.schema, new.schema.types, strict=True)]
    metadata = dict(old.schema.metadata or {})
    if notes := old.schema.pandas_metadata:
        # pandas would force a column that has widened back into its old type.
        widened = {f.name: f.type for f in set(fields) - set(old.schema)}
        for entry in notes["columns"]:
            if (kind := widened.get(entry.get("field_name"))) is not None:
                name = pa.array([], kind).to_numpy(zero_copy_only=False).dtype.name
                entry.update(pandas_type=name, numpy_type=name, metadata=None)
        metadata[b"pandas"] = json.dumps(notes)
    return pa.table(new.columns, schema=pa.schema(fields, metadata or None))


def _widened(series: nw.Series, values: np.ndarray) -> nw.Series:
    if not series.dtype.is_integer():
        return series
    room = np.iinfo(str(series.dtype).lower().replace("128", "64"))
    is_whole = (values == values.round()).all()
    fits = is_whole and room.min <= values.min() and values.max() <= room.max
    return series if fits else series.cast(nw.Int64 if is_whole else nw.Float64)


def _with_levels(series: nw.Series, cells: list[Any]) -> nw.Series:
    """Adds to a pandas categorical the levels among the cells that it lacks."""
    levels = series.to_native().cat
    new = [cell for cell in dict.fromkeys(cells) if cell not in levels.categories]
    if new and levels.ordered:
        raise ValueError(f"the ordered column {series.name!r} lacks the level {new[0]!r} of fit")
    return nw.from_native(levels.add_categories(new), series_only=True) if new else series


def _rebuilt(series: nw.Series, rows: np.ndarray, cells: list[Any]) -> nw.Series:
    """Builds the column anew, since Arrow cannot write into a dictionary or a view."""
    old = pa.chunked_array([series.to_arrow()]).combine_chunks()
    whole = np.array(old.to_pylist(), object)
    whole[rows] = cells
    if pa.types.is_dictionary(old.type):
        levels = pa.array(dict.fromkeys(old.dictionary.to_pylist() + cells), old.type.value_type)
        places = {level: place for place, level in enumerate(levels.to_pylist())}
        indices = pa.array(map(places.get, whole), old.type.index_type)
        new = pa.DictionaryArray.from_arrays(indices, levels, ordered=old.type.ordered)
    else:
        new = pa.array(whole, old.type)
    if series.implementation.is_pyarrow():
        return nw.from_native(pa.chunked_array([new]), series_only=True).alias(series.name)
    native = series.to_native()
    rebuilt = type(native)(new, native.index, native.dtype, native.name)
    return nw.from_native(rebuilt, series_only=True)
