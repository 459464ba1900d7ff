"""Turns the cells of a text file into numbers and levels, by the rules in docs/tables.md."""

import shlex
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftwell.cli.tables import cell_text
from driftwell.cli.tables.cell_text import GAPS, MARKS, ParsedColumn, among, matching
from driftwell.cli.tables.dialect import Dialect, texts_for
from driftwell.cli.tables.gap_words import gap_or_level
from driftwell.cli.tables.text_table import NewCells, TextTable
from driftwell.core import checks
from driftwell.estimators.tables.frames import printable
from driftwell.estimators.tables.identifiers import names_an_id_or_date

# With this share of numbers, a column's other cells are more likely slips than levels.
MOSTLY_NUMBERS = 0.8
# A moved number is written to this share of its column's spread.
RESOLUTION = 1e-4

# A column as it is parsed with each decimal mark that could suit it.
Parses = dict[str, ParsedColumn]


class TextFile:
    """A text file as an Arrow `table` of floats and strings, with nulls for its gaps.

    `doubts` has a message for each column in which a word may be a gap or a level. Such a word is
    read as a level. `remark` tells the user of the choices that were made.
    """

    def __init__(self, text: TextTable, dialect: Dialect) -> None:
        self._text, self._dialect = text, dialect
        self.doubts: dict[str, str] = {}
        listed = ", ".join(map(str, text.skipped_lines))
        self.remark = f"lines kept as they are, and not read as rows: {listed}\n" * bool(listed)
        self._kinds = dialect.kinds_for(text.names)
        self._marks = [texts_for(name, dialect.gaps, text.names) for name in text.names]
        parses, numeric = [], []
        usual_gaps: dict[str, float] = {}
        for index in range(len(text.names)):
            cells = text.column(index)
            found = _parses(cells, self._marks[index])
            numeric.append(any(r.number_count and not len(r.invalid) for r in found.values()))
            for word, share in _gap_shares(cells).items() if numeric[-1] else ():
                usual_gaps[word] = max(share, usual_gaps.get(word, 0))
            parses.append(found if self._kinds[index] in (None, "number", "whole") else {})
        decimal = dialect.decimal or self._decimal(parses)
        checks.choice("--decimal", decimal, tuple(MARKS))
        self._parses = [self._best_parse(i, found, decimal) for i, found in enumerate(parses)]
        columns = [
            pa.array(parsed.values, from_pandas=True)
            if parsed
            else self._words(index, None if numeric[index] else usual_gaps)
            for index, parsed in enumerate(self._parses)
        ]
        self.table = pa.table(columns, text.names)

    def place(self, row: int) -> str:
        """Says where a reader finds one of the rows."""
        return f"line {self._text.line(row)}"

    def write(self, table: pa.Table, path: Path, exact: bool = False) -> None:
        """Writes the changed cells. If `exact`, a number gets as many decimals as it needs."""
        writers = [
            self._word_changes(index, new)
            if parsed is None
            else self._number_changes(parsed, new, exact)
            for index, (parsed, new) in enumerate(zip(self._parses, table.columns, strict=True))
        ]
        self._text.write(path, writers)

    def _number_changes(
        self, parsed: ParsedColumn, new: pa.ChunkedArray, exact: bool
    ) -> Callable[[slice], NewCells]:
        spread = pc.stddev(new).as_py() if exact and pc.min(new) != pc.max(new) else 0

        def changes_in(block: slice) -> NewCells:
            after = new[block].to_numpy()
            rows = np.flatnonzero((parsed.values[block] != after) & ~np.isnan(after))
            texts = parsed.format.formatted(after[rows], RESOLUTION * spread or None)
            cells = [f'"{text}"' if self._text.separator in text else text for text in texts]
            return rows, pa.array(cells, pa.string())

        return changes_in

    def _word_changes(self, index: int, new: pa.ChunkedArray) -> Callable[[slice], NewCells]:
        """A level is written as it first stands in its column."""
        old = self.table.column(index).combine_chunks()
        is_filled = np.array(old.is_null()) & np.array(new.is_valid())
        firsts = np.zeros(len(old), int)
        firsts[is_filled] = pc.index_in(new.filter(is_filled), old)

        def changes_in(block: slice) -> NewCells:
            rows = np.flatnonzero(is_filled[block])
            return rows, self._text.raw_column(index, firsts[block][rows])

        return changes_in

    def _decimal(self, parses: list[Parses]) -> str:
        """Finds the decimal mark that some column needs, and refuses an ambiguous file."""
        needed = {
            min(r, key=lambda mark: len(r[mark].invalid)) for r in parses if _needs_one_mark(r)
        }
        if len(needed) == 1:
            return needed.pop()
        for index, found in enumerate(parses):
            if (
                len(found) < 2
                or _needs_one_mark(found)
                or names_an_id_or_date(self._text.names[index])
            ):
                continue
            point, comma = found["."].values, found[","].values
            differ = (point != comma) & ~np.isnan(point)
            if not differ.any() or found["."].number_count < len(found["."].invalid):
                continue
            has_comma = "," in self._text.column(index)[row := int(differ.argmax())].as_py()
            # A program that writes 1.019 as a fraction writes 950.000, or else 1.02 somewhere.
            is_mixed = not len(found[","].invalid) and (np.abs(point[~differ]) >= 10).any()
            separator = self._text.separator
            if separator == ";" or (separator != "," if has_comma else is_mixed):
                raise self._cell_error(index, row, "could be read two ways: pass --decimal")
        return "."

    def _best_parse(self, index: int, parses: Parses, decimal: str) -> ParsedColumn | None:
        """Picks the parse with the fewest invalid cells, or None for a column of words."""
        if not parses:
            return None
        parsed = parses[min(parses, key=lambda m: (len(parses[m].invalid), m != decimal))]
        name, is_declared = self._text.names[index], self._kinds[index] is not None
        if not len(parsed.invalid):
            # A float would round a long barcode.
            is_long = parsed.format.places == 0 and (np.abs(parsed.values) >= 2**53).any()
            return parsed if parsed.number_count and (is_declared or not is_long) else None
        if not is_declared and (
            parsed.number_count < MOSTLY_NUMBERS * (parsed.number_count + len(parsed.invalid))
            or names_an_id_or_date(name)
            # Codes such as 00123 are text, however many of their kind look like numbers.
            or matching(self._text.column(index).take(parsed.invalid), r"^\d+$").any()
        ):
            return None
        advice = f"pass --gap if it marks a gap, or --kind {_option(name, 'other')}"
        raise self._cell_error(
            index, parsed.invalid[0], f"is not a number like the others: {advice}"
        )

    def _words(self, index: int, usual_gaps: Mapping[str, float] | None) -> pa.Array:
        """Reads a column of text. `usual_gaps` is None if it holds numbers, where NA is a gap."""
        cells, name = self._text.column(index), self._text.names[index]
        is_gap = cell_text.marked(cells, self._marks[index])
        shares, kept = _gap_shares(cells), texts_for(name, self._dialect.levels, self._text.names)
        is_other = ~is_gap & ~among(cells, shares)
        levels = cells.filter(is_other).unique().to_pylist()
        are_quoted = matching(self._text.raw_column(index), '^ *"')
        # Text that is mostly empty passes through, so nothing hangs on the answer.
        is_never_filled = self._kinds[index] is None and is_other.mean() < 0.5
        for word in (word for word in shares if word not in [*kept, *self._marks[index]]):
            rows = among(cells, [word])
            verdict = (
                "gap" if usual_gaps is None else gap_or_level(word, shares, levels, usual_gaps)
            )
            if word and levels and are_quoted[is_other].all() and not are_quoted[rows].all():
                # R and its like quote all text, and leave a gap bare.
                is_gap |= rows & ~are_quoted
            elif verdict == "gap" or (verdict == "unclear" and is_never_filled):
                is_gap |= rows
            elif verdict == "level" or self._kinds[index] == "category":
                self.remark += (
                    f"{word} is read as a level of {name!r}: --gap {_option(name, word)} makes it "
                    "a gap\n"
                )
            else:
                option = _option(name, word)
                question = f"could be a gap or a level: pass --gap {option} or --level {option}"
                self.doubts[name] = str(self._cell_error(index, int(rows.argmax()), question))
        return _merged(pc.if_else(is_gap, None, cells))

    def _cell_error(self, index: int, row: int, what: str) -> ValueError:
        cell, name = self._text.column(index)[row].as_py(), self._text.names[index]
        path, place = self._text.path, self.place(row)
        return ValueError(f"{path}: {cell!r:.40} in {place}, column {name!r}, {what}")


def _option(name: str, value: str) -> str:
    return shlex.quote(f"{printable(name)}={value}")


def _gap_shares(cells: pa.Array) -> dict[str, float]:
    """Returns the share of the column that each spelling of a gap has."""
    counts = cells.filter(among(pc.utf8_lower(cells), GAPS)).value_counts().to_pylist()
    return {found["values"]: found["counts"] / len(cells) for found in counts}


def _parses(cells: pa.Array, marks: list[str]) -> Parses:
    point = cell_text.parse_column(cells, ".", marks)
    # The other mark cannot do better once one cell is a number only with a point.
    if not len(point.invalid) and len(cell_text.parse_column(cells[:100], ",", marks).invalid):
        return {".": point}
    return {".": point, ",": cell_text.parse_column(cells, ",", marks)}


def _needs_one_mark(parses: Parses) -> bool:
    """Whether the column is valid with one decimal mark only."""
    counts = [len(parsed.invalid) for parsed in parses.values()]
    return bool(counts) and min(counts) == 0 and counts != [0, 0]


def _merged(cells: pa.Array) -> pa.Array:
    """Unifies levels that differ in case, spacing or a full stop, but not codes such as Aa."""
    encoded, places = cells.dictionary_encode(), []
    firsts: dict[str, int] = {}
    for place, cell in enumerate(encoded.dictionary.to_pylist()):
        word = unicodedata.normalize("NFC", cell)
        folded = " ".join(unicodedata.normalize("NFKC", word).casefold().split())
        key = folded.removesuffix(".") if len(word) > 2 else word
        places.append(firsts.setdefault(key, place))
    return encoded.dictionary.take(pa.array(places, pa.int32())).take(encoded.indices)
