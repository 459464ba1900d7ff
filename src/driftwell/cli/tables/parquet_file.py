"""Reads and writes Parquet files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from driftwell.cli.tables.cell_text import numbers_among
from driftwell.cli.tables.dialect import Dialect, texts_for
from driftwell.core import checks

MOST_CELLS = 2**26


class ParquetFile:
    """A Parquet file as an Arrow `table`, with nulls in place of the user's marks of a gap."""

    remark = ""
    doubts: Mapping[str, str] = {}

    def __init__(self, path: Path, dialect: Dialect) -> None:
        try:
            with pq.ParquetFile(path) as file:
                cells = file.metadata.num_rows * file.metadata.num_columns
                checks.count(f"the number of cells in {path}", cells, 0, MOST_CELLS)
                self.table = file.read()
        except pa.ArrowException as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from None
        names, self._marked = self.table.column_names, {}
        for index, name in enumerate(names):
            column, marks = self.table.column(index), texts_for(name, dialect.gaps, names)
            if marks and (is_gap := _marked(column, marks)) is not None:
                self._marked[index] = column
                self.table = _with_column(self.table, index, pc.if_else(is_gap, None, column))

    def place(self, row: int) -> str:
        """Says where a reader finds one of the rows."""
        return f"row {row + 1}"

    def write(self, table: pa.Table, path: Path, exact: bool = False) -> None:
        """Writes the new table, with the original mark in each gap that was not filled."""
        for index, column in self._marked.items():
            table = _with_column(table, index, pc.coalesce(table.column(index), column))
        pq.write_table(table, path)


def _marked(column: pa.ChunkedArray, marks: Sequence[str]) -> pa.ChunkedArray | None:
    """Finds the cells that hold one of the marks, and returns None if there are none."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        found = pc.is_in(column, pa.array(marks, kind))
    elif pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        exact = kind if pa.types.is_floating(kind) else pa.float64()
        found = pc.is_in(column.cast(exact, safe=False), pa.array(numbers_among(marks), exact))
    else:
        return None
    return found if pc.any(found).as_py() else None


def _with_column(table: pa.Table, index: int, column: pa.ChunkedArray) -> pa.Table:
    return table.set_column(index, table.field(index).with_type(column.type), column)
