"""A CSV or TSV file, held as its own text so that only the changed cells change."""

import codecs
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftwell.cli.tables.cell_grid import CellGrid
from driftwell.cli.tables.cell_text import GAPS, GAPS_AMONG_NUMBERS, matching, plain
from driftwell.core.arrays import slices

SNIFFED_BYTES, RECORDS_AT_ONCE = 2**18, 2**15
_TOTAL = re.compile(
    r"(grand )?(totals?|totale|totaal|sum|summe|gesamt|average|mean):?", re.IGNORECASE
)
_CELL = r"[^,;|\t\n]{0,30}\d,\d[^,;|\t\n]{0,30}"
_DECIMAL_COMMA = re.compile(rf"^{_CELL}(?=[;|\t])|(?<=[;|\t]){_CELL}(?=[;|\t]|$)", re.MULTILINE)
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,eE]*")

# Some rows of a column, and the bytes that are to stand in them.
Changes = tuple[np.ndarray, pa.Array]


class TextTable:
    """`names` are the columns' names, and `column` gives one's cells without their quotes.

    Lines above the header, empty lines, units, a total and notes below are kept, and are not rows.
    """

    def __init__(
        self, path: Path, separator: str | None, gaps: Collection[str], most_bytes: int = -1
    ) -> None:
        with path.open("rb") as file:
            data = file.read(most_bytes)
        # UTF-16, workbooks and archives all have a zero among their first bytes.
        if b"\0" in data[:16]:
            raise ValueError(f"{path} is not a text table in UTF-8: save it as CSV (UTF-8)")
        self._mark = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
        data = data.removeprefix(self._mark)
        # Bytes that are not UTF-8 are read as their escapes, and written back as they are.
        readable = data.decode("utf-8", "backslashreplace").encode()
        self.separator, self._gaps = separator or _sniffed_separator(readable, path), gaps
        self._grid = self._stored = CellGrid(data, self.separator.encode())
        if readable != data:
            self._grid = CellGrid(readable, self.separator.encode())
        ends = self._last_cells()
        if len(filled := np.flatnonzero(ends)) < 2:
            raise ValueError(f"{path} holds no table: it needs a header and a row")
        header, self._rows = self._located(filled, ends, path)
        names = self._record(header)
        del names[max(ends[header], ends[self._rows].max()) :]
        if not separator and len(names) == 1 and "," in names[0]:
            raise ValueError(f"{path} has a comma in its only column's name: name its --separator")
        if _is_data(names):
            if (
                not separator
                and header > filled[0]
                and re.fullmatch(r"-?\d+,\d+", self.separator.join(names))
            ):
                raise ValueError(
                    f"{path} could be one column with decimal commas, or two with no header: "
                    "pass --separator ';' for the first, or ',' for the second"
                )
            names, self._rows = [""] * len(names), np.r_[header, self._rows]
        skipped = filled[~np.isin(filled, np.r_[header, self._rows])]
        self.skipped_lines = [self._grid.line(record) for record in skipped[:20]]
        counts = Counter(names)
        self.names = [
            name if name and counts[name] == 1 else f"{name or 'column'} {index + 1}"
            for index, name in enumerate(names)
        ]

    def column(self, index: int) -> pa.Array:
        return plain(self._grid.cells(self._rows, index))

    def are_quoted(self, index: int) -> np.ndarray:
        return matching(self._grid.cells(self._rows, index), '^ *"')

    def line(self, row: int) -> int:
        return self._grid.line(self._rows[row])

    def stored(self, rows: np.ndarray, index: int) -> pa.Array:
        """Those cells' bytes as they stand in the file."""
        return self._stored.cells(self._rows[rows], index)

    def encoded(self, number: str) -> bytes:
        """A cell for a written number. An escape in its unit turns back into its byte."""
        cell = (f'"{number}"' if self.separator in number else number).encode()
        return cell.decode("unicode_escape").encode("latin-1") if "\\" in number else cell

    def write(self, path: Path, changes_in: Callable[[slice], Sequence[Changes]]) -> None:
        """`changes_in` gives each column's changes within a block of rows."""
        blocks = slices(len(self._rows), RECORDS_AT_ONCE)
        edges = [0, *self._rows[RECORDS_AT_ONCE::RECORDS_AT_ONCE], len(self._stored.widths)]
        with path.open("wb") as file:
            file.write(self._mark)
            for block, span in zip(blocks, pairwise(edges), strict=True):
                rows, texts = zip(*changes_in(block), strict=True)
                records = self._rows[block][np.concatenate(rows)]
                columns = np.repeat(np.arange(len(rows)), [len(part) for part in rows])
                file.write(self._stored.replaced(*span, records, columns, pa.concat_arrays(texts)))

    def _record(self, record: int) -> list[str]:
        return plain(self._grid.cells(record, np.arange(self._grid.widths[record]))).to_pylist()

    def _last_cells(self) -> np.ndarray:
        """For each record, how many cells it has up to the last that is not blank."""
        ends = np.zeros_like(self._grid.widths)
        for block in slices(len(ends), RECORDS_AT_ONCE):
            widths = self._grid.widths[block]
            starts = widths.cumsum() - widths
            records = np.repeat(block.start + np.arange(len(widths)), widths)
            columns = np.arange(len(records)) - np.repeat(starts, widths)
            lengths = pc.binary_length(plain(self._grid.cells(records, columns))).to_numpy()
            ends[block] = np.maximum.reduceat((columns + 1) * (lengths > 0), starts)
        return ends

    def _located(self, filled: np.ndarray, ends: np.ndarray, path: Path) -> tuple[int, np.ndarray]:
        """The header is the first line that names most of the table's columns."""
        usual = np.sort(ends[filled])[len(filled) * 3 // 4]
        least = 1 if usual == 1 else max(2, usual // 2 + 1)
        wide = (i for i in filled[:200] if self._grid.widths[i] >= usual)
        header = next((i for i in wide if sum(map(bool, self._record(i))) >= least), filled[0])
        rows, width = filled[filled > header], self._grid.widths[header]
        if len(rows) > 2 and width > 1:
            rows = rows[: len(rows) - self._trailing_notes(rows, ends)]
        while len(rows) > 2 and self._is_total(rows):
            rows = rows[:-1]
        if len(rows) > 2 and _gives_units(self._record(rows[0]), self._record(rows[1]), self._gaps):
            rows = rows[1:]
        for row in rows[ends[rows] > width]:
            raise ValueError(
                f"{path}: line {self._grid.line(row)} has {ends[row]} cells, and the header in "
                f"line {self._grid.line(header)} has {width}, with the separator "
                f"{self.separator!r} (see --separator)"
            )
        if not len(rows) or (width == 1 and re.search(r"[;\t|]| .* ", self._record(rows[0])[0])):
            raise ValueError(f"{path} holds no rows of several columns: name its --separator")
        return header, rows

    def _trailing_notes(self, rows: np.ndarray, ends: np.ndarray) -> int:
        """Notes are lone words, after an empty line or with no separator at all."""
        found = 0
        for count in range(1, min(len(rows), 20)):
            row, word = rows[-count], self._record(rows[-count])[0]
            if ends[row] > 1 or _NUMBER.fullmatch(word) or self._recurs(word, rows, 0):
                break
            if self._grid.widths[row] == 1 or rows[-count - 1] < row - 1:
                found = count
        return found

    def _is_total(self, rows: np.ndarray) -> bool:
        """Whether the last row starts with a word such as Total that its column lacks."""
        index, word = next(cell for cell in enumerate(self._record(rows[-1])) if cell[1])
        return bool(_TOTAL.fullmatch(word)) and not self._recurs(word, rows, index)

    def _recurs(self, word: str, rows: np.ndarray, index: int) -> bool:
        return bool(pc.sum(pc.equal(plain(self._grid.cells(rows, index)), word)).as_py() > 1)


def _gives_units(first: list[str], second: list[str], gaps: Collection[str]) -> bool:
    """Whether a line has words or only dashes, and no number, where the next has numbers."""
    cells = [a for a, b in zip(first, second, strict=False) if _NUMBER.fullmatch(b)]
    has_words = not all(c in gaps or c.lower() in GAPS | GAPS_AMONG_NUMBERS for c in cells)
    return (has_words or set(first) <= {"", "-"}) and not any(map(_NUMBER.fullmatch, first))


def _is_data(first: list[str]) -> bool:
    """Whether a first line is a row. Years, and pandas' 0, 1, 2, name columns."""
    counted = [str(index) for index in range(len(first))]
    if first == counted or first == ["", *counted[:-1]]:
        return False
    is_numeric = all(_NUMBER.fullmatch(cell) or cell.lower() in GAPS for cell in first)
    return is_numeric and not all(re.fullmatch(r"\d{4}", cell) for cell in first[1:])


def _sniffed_separator(data: bytes, path: Path) -> str:
    start = data[:SNIFFED_BYTES].decode("utf-8", "ignore").splitlines()
    head = "\n".join(start if len(data) <= SNIFFED_BYTES else start[:-1])
    # DuckDB would take decimal commas for separators, where every cell has one.
    head = _DECIMAL_COMMA.sub(lambda cell: cell[0].replace(",", "."), head)
    query = """select Delimiter from sniff_csv(?, all_varchar = true, quote = '"',
        null_padding = true, strict_mode = false, parallel = false)"""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as engine:
        sample = Path(folder) / "sample.csv"
        sample.write_text(head + "\n", "utf-8", "replace")
        try:
            return engine.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.Error:
            raise ValueError(f"cannot tell how {path} is laid out: name its --separator") from None
