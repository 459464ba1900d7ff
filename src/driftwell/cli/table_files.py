"""Table files in and out. docs/tables.md says how they are read."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from driftwell.cli.cell_text import MARKS, Reading, is_gap, reading_of
from driftwell.cli.suggestions import suggestion
from driftwell.cli.text_table import TextTable
from driftwell.core import checks

LARGEST_FILE = 2**28
# With this share of numbers, a column's other cells are more likely slips than levels.
MOSTLY_NUMBERS = 0.8
# A moved number is written to this share of its column's spread.
RESOLUTION = 1e-4


class Dialect(NamedTuple):
    """What the user said of a text table. `kinds` is by column name."""

    separator: str | None = None
    decimal: str | None = None
    gaps: Sequence[str] = ()
    kinds: Mapping[str, str] = {}


class ParquetFile:
    remark = ""

    def __init__(self, path: Path) -> None:
        try:
            with pq.ParquetFile(path) as file:
                cells = file.metadata.num_rows * file.metadata.num_columns
                checks.count(f"the number of cells in {path}", cells, 0, LARGEST_FILE // 4)
                self.table = file.read()
        except pa.ArrowException as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from None

    def write(self, table: pa.Table, path: Path, exact: bool = False) -> None:
        old = self.table.schema
        fields = [
            field.with_type(kind) for field, kind in zip(old, table.schema.types, strict=True)
        ]
        metadata = dict(old.metadata or {})
        if notes := old.pandas_metadata:
            # pandas would force a column that has widened back into its old type.
            widened = {field.name for field in set(fields) - set(old)}
            notes["columns"] = [c for c in notes["columns"] if c.get("field_name") not in widened]
            metadata[b"pandas"] = json.dumps(notes)
        pq.write_table(pa.table(table.columns, schema=pa.schema(fields, metadata)), path)


class TextFile:
    def __init__(self, path: Path, dialect: Dialect) -> None:
        separator = {"tab": "\t", "\\t": "\t"}.get(dialect.separator or "", dialect.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"--separator must be one character or 'tab', found {separator!r}")
        self._path, self._text = path, TextTable(path, separator, dialect.gaps)
        lines = self._text.skipped_lines
        listed = ", ".join(map(str, lines[:20]))
        self.remark = f"lines kept as they are, and not read as rows: {listed}\n" * bool(lines)
        names = self._text.names
        kinds = {named(name, names): kind for name, kind in dialect.kinds.items()}
        self._cells = [self._text.column(index) for index in range(len(names))]
        seen = [_observed(cells, dialect.gaps) for cells in self._cells]
        readings = [
            {} if kinds.get(name) in ("category", "other") else _readings(distinct)
            for name, distinct in zip(names, seen, strict=True)
        ]
        decimal = dialect.decimal or self._decimal(readings)
        checks.choice("--decimal", decimal, tuple(MARKS))
        self._readings = [self._settled(i, found, decimal) for i, found in enumerate(readings)]
        columns = [
            pa.array(reading.numbers(cells), from_pandas=True)
            if reading
            else _words(cells, distinct)
            for cells, distinct, reading in zip(self._cells, seen, self._readings, strict=True)
        ]
        self.table = pa.table(columns, [_printable(name) for name in names])

    def write(self, table: pa.Table, path: Path, exact: bool = False) -> None:
        """Numbers get their column's decimal places, and if `exact`, as many more as they need."""
        changes = {}
        for index, (old, new) in enumerate(zip(self.table.columns, table.columns, strict=True)):
            if reading := self._readings[index]:
                before, after = old.to_numpy(), new.to_numpy()
                rows = np.flatnonzero((before != after) & ~np.isnan(after)).tolist()
                finest = RESOLUTION * after.std() if exact and np.ptp(after) else np.inf
                texts = (
                    self._text.quoted(reading.spelling.written(after[r], finest)) for r in rows
                )
            else:
                before, after = old.to_pylist(), new.to_pylist()
                rows = [row for row, word in enumerate(after) if word != before[row]]
                first = {word: row for row, word in reversed(list(enumerate(before)))}
                texts = (self._text.raw(first[after[row]], index) for row in rows)
            changes[index] = dict(zip(rows, texts, strict=True))
        self._text.write(path, changes)

    def _decimal(self, readings: list[dict[str, Reading]]) -> str:
        """The mark that some column needs. A file that could have either is refused."""
        needed = {min(r, key=lambda mark: len(r[mark].strays)) for r in readings if _decides(r)}
        if len(needed) == 1:
            return needed.pop()
        for index, found in enumerate(readings):
            if len(found) == 2 and not _decides(found):
                point, comma = found["."].values, found[","].values
                for cell in (cell for cell in point if point[cell] != comma.get(cell)):
                    if self._text.separator == ";" or ("," in cell and self._text.separator != ","):
                        raise self._fault(index, cell, "could be read two ways: pass --decimal")
        return "."

    def _settled(self, index: int, readings: dict[str, Reading], decimal: str) -> Reading | None:
        """None for a column of words."""
        if not readings:
            return None
        reading = readings[min(readings, key=lambda m: (len(readings[m].strays), m != decimal))]
        if not reading.strays:
            return reading if reading.values else None
        strays, cells = set(reading.strays), self._cells[index]
        counts = [sum(cell in kind for cell in cells) for kind in (reading.values, strays)]
        # Codes such as 00123 are text, however many of their kind look like numbers.
        if counts[0] < MOSTLY_NUMBERS * sum(counts) or any(map(str.isdigit, strays)):
            return None
        advice = f"pass --gap if it marks a gap, or --kind '{self._text.names[index]}=other'"
        raise self._fault(index, reading.strays[0], f"is not a number like the others: {advice}")

    def _fault(self, index: int, cell: str, what: str) -> ValueError:
        line, name = self._text.line(self._cells[index].index(cell)), self._text.names[index]
        return ValueError(f"{self._path}: {cell!r:.40} in line {line}, column {name!r}, {what}")


def opened_table(path: Path, dialect: Dialect) -> TextFile | ParquetFile:
    if not path.is_file():
        raise FileNotFoundError(f"there is no table {path}")
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is over the limit of {LARGEST_FILE // 2**20} MiB for a table")
    if is_parquet(path) and dialect.gaps:
        raise ValueError("--gap is for text files: in Parquet a gap must be null or NaN")
    return ParquetFile(path) if is_parquet(path) else TextFile(path, dialect)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def named(wanted: str, names: Sequence[str]) -> str:
    """The column of that name, in any letter case."""
    alike = [name for name in names if name.casefold() == wanted.strip().casefold()]
    if wanted not in names and len(alike) != 1:
        raise ValueError(f"there is no column {wanted!r}: {suggestion(wanted, names)}")
    return wanted if wanted in names else alike[0]


def _observed(cells: list[str], gaps: Sequence[str]) -> list[str]:
    """The distinct cells that are not gaps. Among country codes, NA is Namibia."""
    distinct = dict.fromkeys(cells)
    seen = [cell for cell in distinct if not is_gap(cell, gaps)]
    are_codes = len(seen) > 4 and all(len(c) == 2 and c.isalpha() and c.isupper() for c in seen)
    return seen + ["NA"] * (are_codes and "NA" in distinct and "NA" not in gaps)


def _readings(distinct: list[str]) -> dict[str, Reading]:
    point = reading_of(distinct, ".")
    # The other mark cannot do better once one cell is a number only with a point.
    few = [cell for cell in distinct[:100] if cell in point.values]
    if not point.strays and reading_of(few, ",").strays:
        return {".": point}
    return {".": point, ",": reading_of(distinct, ",")}


def _decides(readings: dict[str, Reading]) -> bool:
    counts = [len(reading.strays) for reading in readings.values()]
    return bool(counts) and min(counts) == 0 and counts != [0, 0]


def _words(cells: list[str], seen: list[str]) -> pa.Array:
    """Spellings that differ in letter case or spacing alone are one level, except in codes: Aa."""
    keys = {cell: " ".join(cell.casefold().split()) if len(cell) > 2 else cell for cell in seen}
    usual = {keys[cell]: cell for cell in reversed(seen)}
    words = {cell: _printable(usual[keys[cell]]) for cell in seen}
    return pa.array([words.get(cell) for cell in cells], pa.string())


def _printable(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
