"""Finds the header and the rows of a CSV or TSV file, and writes it back with changed cells."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import charset_normalizer
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftwell.cli.tables.cell_grid import CellGrid
from driftwell.cli.tables.cell_text import GAPS, GAPS_AMONG_NUMBERS, plain
from driftwell.cli.tables.dialect import Dialect
from driftwell.core.arrays import slices

# Latin-1 takes any byte, so a file in another encoding is still written back unchanged.
ENCODINGS, SEPARATORS = ["utf_8", "cp1252", "latin_1"], ",;|\t"
# These bound the time that the separator takes to find, and the memory of one block.
SNIFFED_CHARACTERS, RECORDS_AT_ONCE = 2**15, 2**15
# CleverCSV refuses a NUL, and takes decimal commas for separators if the header has commas too.
_MISLEADING = re.compile(r"\0|(?<=\d),(?=\d+[;|\t])")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|gesamt|average|mean):?")
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,eE]*")

# Some rows of a column, and the texts that are to stand in them.
NewCells = tuple[np.ndarray, pa.Array]


class TextTable:
    """The rows and columns of a text file, or of the lines in its first `most_bytes`.

    A title above the header, empty lines, a line of units, a total and notes below the table are
    not rows. `skipped_lines` numbers the first of them that are not empty.
    """

    def __init__(self, path: Path, dialect: Dialect, most_bytes: int = -1) -> None:
        with path.open("rb") as file:
            data = file.read(most_bytes) + file.readline()
        # With no sample to judge the language by, the first encoding that fits is taken.
        decoded = charset_normalizer.from_bytes(
            data, steps=1, chunk_size=1, cp_isolation=ENCODINGS, preemptive_behaviour=False
        ).best()
        # UTF-16, workbooks and archives all have a zero among their first bytes.
        if decoded is None or b"\0" in data[:16]:
            raise ValueError(f"{path} is not a text table in UTF-8: save it as CSV (UTF-8)")
        self._encoding = "utf_8_sig" if decoded.bom else decoded.encoding
        self.path, self._gaps, separator = path, dialect.gaps, dialect.separator
        self.separator = separator or _sniffed_separator(str(decoded), path)
        self._grid = CellGrid(str(decoded).encode(), self.separator)
        ends = self._used_widths()
        if len(filled := np.flatnonzero(ends)) < 2:
            raise ValueError(f"{path} holds no table: it needs a header and a row")
        header, self._rows = self._header_and_rows(filled, ends)
        names = self._record(header)
        del names[max(ends[header], ends[self._rows].max()) :]
        if not separator and len(names) == 1 and "," in names[0]:
            raise ValueError(f"{path} has a comma in its only column's name: name its --separator")
        if _is_data(names):
            is_decimal = re.fullmatch(r"-?\d+,\d+", self.separator.join(names))
            if is_decimal and not separator and header > filled[0]:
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
        """Returns a column's cells without the spaces and quotes around them."""
        return plain(self.raw_column(index))

    def raw_column(self, index: int, rows: np.ndarray | slice = slice(None)) -> pa.Array:
        return self._grid.cells(self._rows[rows], index)

    def line(self, row: int) -> int:
        return self._grid.line(self._rows[row])

    def write(self, path: Path, columns: Sequence[Callable[[slice], NewCells]]) -> None:
        """Writes a copy of the file. Each of `columns` gives its new cells in a block of rows."""
        blocks = slices(len(self._rows), RECORDS_AT_ONCE)
        edges = [0, *self._rows[RECORDS_AT_ONCE::RECORDS_AT_ONCE], len(self._grid.widths)]
        with path.open("w", encoding=self._encoding, newline="") as file:
            for block, span in zip(blocks, pairwise(edges), strict=True):
                rows, texts = zip(*(new_cells(block) for new_cells in columns), strict=True)
                records = self._rows[block][np.concatenate(rows)]
                indices = np.repeat(np.arange(len(rows)), [len(part) for part in rows])
                file.write(self._grid.replaced(*span, records, indices, pa.concat_arrays(texts)))

    def _record(self, record: int) -> list[str]:
        return plain(self._grid.cells(record, np.arange(self._grid.widths[record]))).to_pylist()

    def _used_widths(self) -> np.ndarray:
        """Counts each record's cells up to the last that is not blank."""
        ends = np.zeros_like(self._grid.widths)
        for block in slices(len(ends), RECORDS_AT_ONCE):
            widths = self._grid.widths[block]
            starts = widths.cumsum() - widths
            records = np.repeat(block.start + np.arange(len(widths)), widths)
            columns = np.arange(len(records)) - np.repeat(starts, widths)
            lengths = pc.binary_length(plain(self._grid.cells(records, columns))).to_numpy()
            ends[block] = np.maximum.reduceat((columns + 1) * (lengths > 0), starts)
        return ends

    def _header_and_rows(self, filled: np.ndarray, ends: np.ndarray) -> tuple[int, np.ndarray]:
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
        if len(rows) > 2 and self._gives_units(*map(self._record, rows[:2])):
            rows = rows[1:]
        for row in rows[ends[rows] > width]:
            raise ValueError(
                f"{self.path}: line {self._grid.line(row)} has {ends[row]} cells, and the header "
                f"in line {self._grid.line(header)} has {width}, with the separator "
                f"{self.separator!r} (see --separator)"
            )
        if not len(rows) or (width == 1 and re.search(r"[;\t|]| .* ", self._record(rows[0])[0])):
            raise ValueError(f"{self.path} holds no rows of several columns: name its --separator")
        return header, rows

    def _trailing_notes(self, rows: np.ndarray, ends: np.ndarray) -> int:
        """Counts the last lines that are lone texts, after a blank line or with no separator."""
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

    def _gives_units(self, first: list[str], second: list[str]) -> bool:
        """Whether a line has words or only dashes, and no number, where the next has numbers."""
        cells = [a for a, b in zip(first, second, strict=False) if _NUMBER.fullmatch(b)]
        are_gaps = all(c in self._gaps or c.lower() in GAPS | GAPS_AMONG_NUMBERS for c in cells)
        return (not are_gaps or set(first) <= {"", "-"}) and not any(map(_NUMBER.fullmatch, first))


def _is_data(first: list[str]) -> bool:
    """Whether a first line is a row. Years, and pandas' 0, 1, 2, name columns."""
    counted = [str(index) for index in range(len(first))]
    if first == counted or first == ["", *counted[:-1]]:
        return False
    is_numeric = all(_NUMBER.fullmatch(cell) or cell.lower() in GAPS for cell in first)
    labels = first if first[0] else first[1:]
    return is_numeric and not all(re.fullmatch(r"\d{4}", cell) for cell in labels)


def _sniffed_separator(text: str, path: Path) -> str:
    found = clevercsv.Detector().detect(_MISLEADING.sub("", text[:SNIFFED_CHARACTERS]), SEPARATORS)
    if found is None:
        raise ValueError(f"cannot tell how {path} is laid out: name its --separator")
    return found.delimiter or ","
