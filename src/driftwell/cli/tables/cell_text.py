"""Reads and writes numbers and gaps in the forms that people give them in a table."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftwell.core.arrays import Floats

GAPS = frozenset({"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "?", "\\n"})
# Among words, these may well be a level.
GAPS_AMONG_NUMBERS = frozenset(
    {"none", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "n.a.", "nil"}
    | {"#nv", "k.a.", "k. a."}  # German
)
_MINUS = "\N{MINUS SIGN}"
# For each decimal mark, the mark that groups thousands.
MARKS = {".": ",", ",": "."}
_BLANK = "[ '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_CURRENCY = "[$€£¥]|EUR|USD|GBP|CHF"


def _pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{MARKS[decimal]}]|{_BLANK})\d{{3}})+"
    return (
        rf"^(?P<sign>[-+{_MINUS}]?)(?P<prefix>(?:{_CURRENCY})(?:{_BLANK})?|)"
        rf"(?P<digits>(?:(?:{grouped}|0|[1-9]\d*)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
        rf"(?:[eE][-+]?\d+)?)(?P<suffix>(?:{_BLANK})?(?:%|{_CURRENCY})|)$"
    )


class NumberFormat(NamedTuple):
    """How a column writes its numbers. If `places` is None, it gives 15 significant digits."""

    decimal: str
    places: int | None
    prefix: str = ""
    suffix: str = ""

    def formatted(self, values: Floats, finest: float | None = None) -> list[str]:
        """Formats the values, with further places if a step of `finest` would not show."""
        if self.places is None:
            texts = [f"{value:.15g}" for value in values.tolist()]
        else:
            places = np.full(len(values), self.places)
            if finest is not None:
                steps = np.where(values == 0, finest, np.minimum(finest, np.abs(values)))
                places = np.maximum(places, np.ceil(-np.log10(steps))).astype(int)
            pairs = zip(values.tolist(), places.tolist(), strict=True)
            texts = [f"{value:z.{count}f}" for value, count in pairs]
        if (self.decimal, self.prefix, self.suffix) == (".", "", ""):
            return texts
        return [
            "-" * text.startswith("-")
            + f"{self.prefix}{text.removeprefix('-').replace('.', self.decimal)}{self.suffix}"
            for text in texts
        ]


class ParsedColumn(NamedTuple):
    """A column of text that was parsed with one decimal mark.

    `invalid` lists the rows that hold neither a number nor a gap. `values` is NaN there too.
    """

    values: Floats
    invalid: np.ndarray
    format: NumberFormat

    @property
    def number_count(self) -> int:
        return int((~np.isnan(self.values)).sum())


def plain(cells: pa.Array) -> pa.Array:
    """Returns the text of the cells without the spaces and quotes around it."""
    cells = pc.utf8_trim_whitespace(cells)
    if not pc.any(pc.starts_with(cells, '"')).as_py():
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(matching(cells, '(?s)^".*"$'), pc.utf8_trim_whitespace(inner), cells)


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(cells, pattern))


def among(cells: pa.Array, texts: Collection[str]) -> np.ndarray:
    return np.array(pc.is_in(cells, pa.array(list(texts), pa.string())))


def marked(cells: pa.Array, marks: Collection[str]) -> np.ndarray:
    """Finds the cells that hold one of the user's marks of a gap. -999.0 counts as -999."""
    if not marks:
        return np.zeros(len(cells), bool)
    return among(cells, marks) | among(pc.replace_substring_regex(cells, "[.,]0*$", ""), marks)


def numbers_among(marks: Collection[str]) -> list[float]:
    return [float(mark) for mark in marks if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", mark)]


def parse_column(cells: pa.Array, decimal: str, marks: Collection[str] = ()) -> ParsedColumn:
    """Parses a column. A number whose unit is not the column's commonest is invalid."""
    if (is_wide := matching(cells, "^[-.,0-9\uff0c-\uff19]*[\uff10-\uff19]")).any():
        # East Asian keyboards type digits of full width.
        cells = pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells)
    is_gap = among(pc.utf8_lower(cells), GAPS | GAPS_AMONG_NUMBERS) | marked(cells, marks)
    cells = _with_leading_signs(cells)
    is_number = matching(cells, _pattern(decimal)) & ~is_gap
    digits, unit, not_numeric = cells.filter(is_number), ("", ""), f"[^-0-9eE{decimal}]"
    if matching(digits, not_numeric).any():
        sign, prefix, digits, suffix = pc.extract_regex(digits, _pattern(decimal)).flatten()
        units = pc.binary_join_element_wise(prefix, suffix, "|").dictionary_encode()
        usual = np.bincount(units.indices).argmax()
        unit = units.dictionary[usual].as_py().split("|")
        is_number[is_number] = is_usual = units.indices.to_numpy() == usual
        digits = pc.binary_join_element_wise(pc.replace_substring(sign, _MINUS, "-"), digits, "")
        digits = pc.replace_substring_regex(digits.filter(is_usual), f"{_BLANK}|{not_numeric}", "")
    digits = pc.replace_substring(digits, decimal, ".")
    values = np.full(len(cells), np.nan)
    values[is_number] = digits.cast(pa.float64())
    values[np.isin(values, numbers_among(marks))] = np.nan
    points = pc.find_substring(digits, ".").to_numpy()
    places = int((pc.binary_length(digits).to_numpy() - points - 1)[points >= 0].max(initial=0))
    is_free = places > 20 or matching(digits, "[eE]").any()
    written = NumberFormat(decimal, None if is_free else places, *unit)
    return ParsedColumn(values, np.flatnonzero(~is_number & ~is_gap), written)


def _with_leading_signs(cells: pa.Array) -> pa.Array:
    """Rewrites ($5), $(5) and $-5 as -$5, and $- as $0, unless all the numbers are written so.

    It also rewrites 5.00-, as ledgers have it. Among whole numbers, 2- may be a grade, and where
    all end in a dash they are open bands.
    """
    if matching(cells, r"\d[.,]\d+-$").any() and matching(cells, r"\d$").any():
        cells = pc.replace_substring_regex(cells, r"^([^-]*\d)-$", r"-\1")
    is_special = matching(cells, rf"^(?:\(|(?:{_CURRENCY}) *[-(])")
    if not is_special.any() or not matching(cells.filter(~is_special), r"\d").any():
        return cells
    cells = pc.replace_substring_regex(cells, rf"^({_CURRENCY}) *-$", r"\10")
    return pc.replace_substring_regex(cells, rf"^({_CURRENCY}|) *(?:\((.+)\)|-(.+))$", r"-\1\2\3")
