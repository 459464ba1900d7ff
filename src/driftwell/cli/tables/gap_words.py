"""Decides whether a word such as NA, among text, marks a gap or is a level (North America)."""

import re
from collections.abc import Collection, Mapping
from typing import Literal

# These name nothing, unlike the other spellings of a gap.
_CERTAIN = re.compile(r"|NaN|(?i:#n/?a|<na>|\?|\\n)")
# Programs write these. Na is sodium, and Nan a province.
_BY_PROGRAMS = re.compile(r"NA|na|nan|null|NULL|(?i:n/a)")
_ANSWERS = frozenset({"yes", "no", "true", "false", "male", "female"})
# A word looks like a level if it is this much commoner than any gap among the numbers, and has
# this share of its column.
COMMONER, COMMON = 2, 0.2


def gap_or_level(
    word: str, shares: Mapping[str, float], levels: Collection[str], usual: Mapping[str, float]
) -> Literal["gap", "level", "unclear"]:
    """Judges by how the same file writes the gaps among its numbers, where there is no doubt.

    Args:
        word: a spelling of a gap.
        shares: each such spelling's share of this column.
        levels: the column's other texts.
        usual: each spelling's largest share of a column of numbers.
    """
    if _CERTAIN.fullmatch(word) or not levels:
        return "gap"
    if not _BY_PROGRAMS.fullmatch(word):
        return "unclear" if word in usual else "level"
    fits = _fits_among(word, levels)
    if word in usual:
        is_common = shares[word] > max(COMMON, COMMONER * usual[word])
        return "unclear" if fits or is_common or "" in shares else "gap"
    if usual or "" in shares:
        return "level" if fits else "unclear"
    return "unclear" if fits else "gap"


def _fits_among(word: str, levels: Collection[str]) -> bool:
    """Whether the word is NA, and other levels are abbreviations of its style."""
    style = {"NA": "[A-Z]{2,5}", "na": "[a-z]{2}"}.get(word)
    others = (level for level in levels if level.lower() not in _ANSWERS)
    return style is not None and any(re.fullmatch(style, level) for level in others)
