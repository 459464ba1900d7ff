"""A CSV or TSV file, held as its own text so that only the changed cells change."""

import re
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import duckdb

from driftwell.cli.cell_text import GAPS_AMONG_NUMBERS, is_gap

SNIFFED_CHARACTERS = 2**18
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
_CELL = r"[^,;|\t\n]{0,30}\d,\d[^,;|\t\n]{0,30}"
_DECIMAL_COMMA = re.compile(rf"^{_CELL}(?=[;|\t])|(?<=[;|\t]){_CELL}(?=[;|\t]|$)", re.MULTILINE)
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,eE]*")


class TextTable:
    """`names` are the columns' names, and `column` gives one's cells without their quotes.

    Lines above the header, empty lines, units, a total and notes below are kept, and are not rows.
    """

    def __init__(self, path: Path, separator: str | None, gaps: Collection[str]) -> None:
        self._gaps = gaps
        # Bytes that are not UTF-8 pass through as they are.
        text = path.read_bytes().decode("utf-8", "surrogateescape")
        if "\0" in text:
            raise ValueError(f"{path} is not a text table in UTF-8: save it as CSV (UTF-8)")
        self._mark = "\N{BYTE ORDER MARK}" * text.startswith("\N{BYTE ORDER MARK}")
        text = text.removeprefix(self._mark)
        self.separator = separator or _sniffed_separator(text, path)
        self._records, self._endings = _split(text, self.separator)
        filled = [i for i, cells in enumerate(self._records) if any(map(_plain, cells))]
        if len(filled) < 2:
            raise ValueError(f"{path} holds no table: it needs a header and a row")
        header, self._rows = self._located(filled, path)
        names = [_plain(cell) for cell in self._records[header]]
        while not names[-1] and not any(self.column(len(names) - 1)):
            names.pop()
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
            names, self._rows = [""] * len(names), [header, *self._rows]
        self.skipped_lines = sorted(line + 1 for line in {*filled} - {header, *self._rows})
        counts = Counter(names)
        self.names = [
            name if name and counts[name] == 1 else f"{name or 'column'} {index + 1}"
            for index, name in enumerate(names)
        ]

    def column(self, index: int) -> list[str]:
        records = (self._records[row] for row in self._rows)
        return [_plain(cells[index]) if index < len(cells) else "" for cells in records]

    def line(self, row: int) -> int:
        return self._rows[row] + 1

    def raw(self, row: int, index: int) -> str:
        return self._records[self._rows[row]][index]

    def quoted(self, text: str) -> str:
        return f'"{text}"' if self.separator in text else text

    def write(self, path: Path, changes: Mapping[int, Mapping[int, str]]) -> None:
        """`changes` gives, by column and then by row, cells as they are to stand in the file."""
        records = [list(cells) for cells in self._records]
        for index, column in changes.items():
            for row, text in column.items():
                cells = records[self._rows[row]]
                cells += [""] * (index + 1 - len(cells))
                cells[index] = text
        lines = (
            self.separator.join(c) + end for c, end in zip(records, self._endings, strict=True)
        )
        path.write_bytes((self._mark + "".join(lines)).encode("utf-8", "surrogateescape"))

    def _located(self, filled: list[int], path: Path) -> tuple[int, list[int]]:
        """The header is the first line that names most of the table's columns."""
        records = self._records
        ends = {i: max(k + 1 for k, c in enumerate(records[i]) if _plain(c)) for i in filled}
        usual = sorted(ends.values())[len(ends) * 3 // 4]
        names = {i: sum(bool(_plain(cell)) for cell in records[i]) for i in filled[:200]}
        least = 1 if usual == 1 else max(2, usual // 2 + 1)
        wide = (i for i in names if len(records[i]) >= usual and names[i] >= least)
        header = next(wide, filled[0])
        rows, width = [i for i in filled if i > header], len(records[header])
        firsts = Counter(_plain(records[row][0]) for row in rows)
        if len(rows) > 2 and width > 1:
            del rows[len(rows) - self._trailing_notes(rows, ends, firsts) :]
        while len(rows) > 2 and _TOTAL.fullmatch(word := _plain(records[rows[-1]][0])):
            if firsts[word] > 1:
                break
            rows.pop()
        if len(rows) > 2 and _gives_units(records[rows[0]], records[rows[1]], self._gaps):
            del rows[0]
        for row in (row for row in rows if ends[row] > width):
            raise ValueError(
                f"{path}: line {row + 1} has {ends[row]} cells, and the header in line "
                f"{header + 1} has {width}, with the separator {self.separator!r} (see --separator)"
            )
        if not rows or (width == 1 and re.search(r"[;\t|]| .* ", records[rows[0]][0])):
            raise ValueError(f"{path} holds no rows of several columns: name its --separator")
        return header, rows

    def _trailing_notes(
        self, rows: list[int], ends: Mapping[int, int], firsts: Counter[str]
    ) -> int:
        """Notes are lone words, after an empty line or with no separator at all."""
        found = 0
        for count in range(1, min(len(rows), 20)):
            row, word = rows[-count], _plain(self._records[rows[-count]][0])
            if ends[row] > 1 or firsts[word] > 1 or _NUMBER.fullmatch(word):
                break
            if len(self._records[row]) == 1 or rows[-count - 1] < row - 1:
                found = count
        return found


def _gives_units(first: list[str], second: list[str], gaps: Collection[str]) -> bool:
    """Whether a line has words or only dashes, and no number, where the next has numbers."""
    own = [_plain(cell) for cell in first]
    cells = [a for a, b in zip(own, second, strict=False) if _NUMBER.fullmatch(_plain(b))]
    has_words = not all(is_gap(c, gaps) or c.lower() in GAPS_AMONG_NUMBERS for c in cells)
    return (has_words or set(own) <= {"", "-"}) and not any(map(_NUMBER.fullmatch, own))


def _is_data(first: list[str]) -> bool:
    """Whether a first line is a row. Years, and pandas' 0, 1, 2, name columns."""
    counted = [str(index) for index in range(len(first))]
    if first == counted or first == ["", *counted[:-1]]:
        return False
    is_numeric = all(_NUMBER.fullmatch(cell) or is_gap(cell, ()) for cell in first)
    return is_numeric and not all(re.fullmatch(r"\d{4}", cell) for cell in first[1:])


def _sniffed_separator(text: str, path: Path) -> str:
    head = text if len(text) < SNIFFED_CHARACTERS else text[:SNIFFED_CHARACTERS].rpartition("\n")[0]
    # DuckDB would take decimal commas for separators, where every cell has one.
    head = _DECIMAL_COMMA.sub(lambda cell: cell[0].replace(",", "."), "\n".join(head.splitlines()))
    query = """select Delimiter from sniff_csv(?, all_varchar = true, quote = '"',
        null_padding = true, strict_mode = false, parallel = false)"""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as engine:
        sample = Path(folder) / "sample.csv"
        sample.write_text(head + "\n", "utf-8", "replace")
        try:
            return engine.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.Error:
            raise ValueError(f"cannot tell how {path} is laid out: name its --separator") from None


def _split(text: str, separator: str) -> tuple[list[list[str]], list[str]]:
    """Each record's cells, quotes and all, and its line ending."""
    mark = re.escape(separator)
    cell = re.compile(rf'((?: *+"(?:[^"]++|"")*+")?[^{mark}\r\n]*+)({mark}|\r\n?|\n|\Z)')
    records: list[list[str]] = [[]]
    endings = []
    for content, ending in cell.findall(text):
        records[-1].append(content)
        if ending != separator:
            records.append([])
            endings.append(ending)
    return records[:-1], endings


def _plain(cell: str) -> str:
    cell = cell.strip()
    return (
        cell[1:-1].replace('""', '"').strip()
        if len(cell) > 1 and cell[0] == cell[-1] == '"'
        else cell
    )
