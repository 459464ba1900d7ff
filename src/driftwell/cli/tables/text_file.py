"""A CSV or TSV file as a table of numbers and words. docs/tables.md says how it is read."""

import shlex
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftwell.cli.tables.cell_text import GAPS, MARKS, Reading, among, marked, matching, reading_of
from driftwell.cli.tables.dialect import Dialect, texts_for
from driftwell.cli.tables.gap_words import verdict_on
from driftwell.cli.tables.text_table import Changes, TextTable
from driftwell.core import checks
from driftwell.estimators.tables.frames import printable
from driftwell.estimators.tables.identifiers import names_an_id_or_date

# With this share of numbers, a column's other cells are more likely slips than levels.
MOSTLY_NUMBERS = 0.8
# A moved number is written to this share of its column's spread.
RESOLUTION = 1e-4

# A column under each decimal mark that could suit it.
Readings = dict[str, Reading]


class TextFile:
    """`doubts` has a message for each column in which a word may be a gap or a level.

    Such a word is read as a level. `remark` tells the user of the choices that were made.
    """

    def __init__(self, path: Path, text: TextTable, dialect: Dialect) -> None:
        self._path, self._text, self._dialect = path, text, dialect
        self.doubts: dict[str, str] = {}
        listed = ", ".join(map(str, text.skipped_lines))
        self.remark = f"lines kept as they are, and not read as rows: {listed}\n" * bool(listed)
        self._kinds = dialect.kinds_for(text.names)
        self._marks = [texts_for(name, dialect.gaps, text.names) for name in text.names]
        indices = range(len(text.names))
        readings, numeric = [], []
        usual_gaps: dict[str, float] = {}
        for index in indices:
            cells = text.column(index)
            found = _readings(cells, self._marks[index])
            numeric.append(any(r.number_count and not len(r.strays) for r in found.values()))
            for word, share in _gap_shares(cells).items() if numeric[-1] else ():
                usual_gaps[word] = max(share, usual_gaps.get(word, 0))
            readings.append(found if self._kinds[index] in (None, "number", "whole") else {})
        decimal = dialect.decimal or self._decimal(readings)
        checks.choice("--decimal", decimal, tuple(MARKS))
        self._readings = [self._settled(i, found, decimal) for i, found in enumerate(readings)]
        columns = [
            pa.array(reading.values, from_pandas=True)
            if reading
            else self._words(index, None if numeric[index] else usual_gaps)
            for index, reading in enumerate(self._readings)
        ]
        self.table = pa.table(columns, text.names)

    def write(self, table: pa.Table, path: Path, exact: bool = False) -> None:
        """Numbers get their column's decimal places, and if `exact`, as many more as they need."""
        writers = [
            self._word_changes(index, new)
            if reading is None
            else self._number_changes(reading, new, exact)
            for index, (reading, new) in enumerate(zip(self._readings, table.columns, strict=True))
        ]
        self._text.write(path, lambda block: [changes_in(block) for changes_in in writers])

    def _number_changes(
        self, reading: Reading, new: pa.ChunkedArray, exact: bool
    ) -> Callable[[slice], Changes]:
        spread = pc.stddev(new).as_py() if exact and pc.min(new) != pc.max(new) else 0

        def changes_in(block: slice) -> Changes:
            after = new[block].to_numpy()
            rows = np.flatnonzero((reading.values[block] != after) & ~np.isnan(after))
            numbers = reading.spelling.written(after[rows], RESOLUTION * spread or None)
            return rows, pa.array(list(map(self._text.encoded, numbers)), pa.binary())

        return changes_in

    def _word_changes(self, index: int, new: pa.ChunkedArray) -> Callable[[slice], Changes]:
        """A level is written as it first stands in its column."""
        old = self.table.column(index).combine_chunks()
        is_filled = np.array(old.is_null()) & np.array(new.is_valid())
        firsts = np.zeros(len(old), int)
        firsts[is_filled] = pc.index_in(new.filter(is_filled), old)

        def changes_in(block: slice) -> Changes:
            rows = np.flatnonzero(is_filled[block])
            return rows, self._text.stored(firsts[block][rows], index)

        return changes_in

    def _decimal(self, readings: list[Readings]) -> str:
        """The mark that some column needs. A file that could have either is refused."""
        needed = {min(r, key=lambda mark: len(r[mark].strays)) for r in readings if _decides(r)}
        if len(needed) == 1:
            return needed.pop()
        for index, found in enumerate(readings):
            if len(found) < 2 or _decides(found) or names_an_id_or_date(self._text.names[index]):
                continue
            point, comma = found["."].values, found[","].values
            differ = (point != comma) & ~np.isnan(point)
            if not differ.any() or found["."].number_count < len(found["."].strays):
                continue
            has_comma = "," in self._text.column(index)[differ.argmax()].as_py()
            # A program that writes 1.019 as a fraction writes 950.000, or else 1.02 somewhere.
            is_mixed = not len(found[","].strays) and (np.abs(point[~differ]) >= 10).any()
            separator = self._text.separator
            if separator == ";" or (separator != "," if has_comma else is_mixed):
                raise self._fault(
                    index, int(differ.argmax()), "could be read two ways: pass --decimal"
                )
        return "."

    def _settled(self, index: int, readings: Readings, decimal: str) -> Reading | None:
        """None for a column of words."""
        if not readings:
            return None
        reading = readings[min(readings, key=lambda m: (len(readings[m].strays), m != decimal))]
        name, is_declared = self._text.names[index], self._kinds[index] is not None
        if not len(reading.strays):
            # A float would round a long barcode.
            is_long = reading.spelling.places == 0 and (np.abs(reading.values) >= 2**53).any()
            return reading if reading.number_count and (is_declared or not is_long) else None
        if not is_declared and (
            reading.number_count < MOSTLY_NUMBERS * (reading.number_count + len(reading.strays))
            or names_an_id_or_date(name)
            # Codes such as 00123 are text, however many of their kind look like numbers.
            or matching(self._text.column(index).take(reading.strays), r"^\d+$").any()
        ):
            return None
        advice = f"pass --gap if it marks a gap, or --kind {_option(name, 'other')}"
        raise self._fault(index, reading.strays[0], f"is not a number like the others: {advice}")

    def _words(self, index: int, usual_gaps: Mapping[str, float] | None) -> pa.Array:
        """`usual_gaps` is None for numbers that are kept as text, among which NA is no level."""
        cells, name = self._text.column(index), self._text.names[index]
        is_gap = marked(cells, self._marks[index])
        shares, kept = _gap_shares(cells), texts_for(name, self._dialect.levels, self._text.names)
        is_other = ~is_gap & ~among(cells, shares)
        levels, are_quoted = (
            cells.filter(is_other).unique().to_pylist(),
            self._text.are_quoted(index),
        )
        # Text that is mostly empty passes through, so nothing hangs on the answer.
        is_never_filled = self._kinds[index] is None and is_other.mean() < 0.5
        for word in (word for word in shares if word not in [*kept, *self._marks[index]]):
            rows = among(cells, [word])
            verdict = "gap" if usual_gaps is None else verdict_on(word, shares, levels, usual_gaps)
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
                self.doubts[name] = str(self._fault(index, int(rows.argmax()), question))
        return _merged(pc.if_else(is_gap, None, cells))

    def _fault(self, index: int, row: int, what: str) -> ValueError:
        cell, name = self._text.column(index)[row].as_py(), self._text.names[index]
        line = self._text.line(row)
        return ValueError(f"{self._path}: {cell!r:.40} in line {line}, column {name!r}, {what}")


def _option(name: str, value: str) -> str:
    return shlex.quote(f"{printable(name)}={value}")


def _gap_shares(cells: pa.Array) -> dict[str, float]:
    """The share of the column that each spelling of a gap has."""
    counts = cells.filter(among(pc.utf8_lower(cells), GAPS)).value_counts().to_pylist()
    return {found["values"]: found["counts"] / len(cells) for found in counts}


def _readings(cells: pa.Array, marks: list[str]) -> Readings:
    point = reading_of(cells, ".", marks)
    # The other mark cannot do better once one cell is a number only with a point.
    if not len(point.strays) and len(reading_of(cells[:100], ",", marks).strays):
        return {".": point}
    return {".": point, ",": reading_of(cells, ",", marks)}


def _decides(readings: Readings) -> bool:
    counts = [len(reading.strays) for reading in readings.values()]
    return bool(counts) and min(counts) == 0 and counts != [0, 0]


def _merged(cells: pa.Array) -> pa.Array:
    """Spellings that differ in case, spacing or a full stop are one level, except in codes: Aa."""
    encoded, places = cells.dictionary_encode(), []
    firsts: dict[str, int] = {}
    for place, cell in enumerate(encoded.dictionary.to_pylist()):
        word = unicodedata.normalize("NFC", cell)
        folded = " ".join(unicodedata.normalize("NFKC", word).casefold().split())
        key = folded.removesuffix(".") if len(word) > 2 else word
        places.append(firsts.setdefault(key, place))
    return encoded.dictionary.take(pa.array(places, pa.int32())).take(encoded.indices)
