"""The options that say how to read a table file, and the matching of their column names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from driftwell.cli.suggestions import suggestion
from driftwell.estimators.tables.frames import printable


class Dialect(NamedTuple):
    """The user's options. Each of `gaps` and `levels` is a TEXT, or COLUMN=TEXT."""

    separator: str | None = None
    decimal: str | None = None
    gaps: Sequence[str] = ()
    kinds: Mapping[str, str] = {}
    levels: Sequence[str] = ()

    def kinds_among(self, names: Sequence[str]) -> dict[str, str]:
        """Returns `kinds` under the table's own names, and fails if it lacks one of them."""
        return {require_column(name, names): kind for name, kind in self.kinds.items()}

    def require_columns(self, names: Sequence[str]) -> None:
        """Fails if a COLUMN=TEXT names none of these, since its mark would match nothing."""
        for option in (*self.gaps, *self.levels):
            if re.search(r"\w", column := option.rpartition("=")[0]):
                require_column(column, names)

    def kinds_for(self, names: Sequence[str]) -> list[str | None]:
        """Returns each column's kind, or None where the user gave none."""
        kinds = {find_column(name, names): kind for name, kind in self.kinds.items()}
        return [kinds.get(name) for name in names]


def parse_dialect(separator: str | None, decimal: str | None, *lists: list[str] | None) -> Dialect:
    """Checks the command line's options. `lists` holds those of --gap, --kind and --level."""
    gaps, kinds, levels = (options or [] for options in lists)
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator must be one character or 'tab', found {separator!r}")
    for option in (option for option in kinds if "=" not in option):
        raise ValueError(f"--kind takes COLUMN=KIND, found {option!r}")
    by_name = {name: kind.lower() for name, _, kind in (k.rpartition("=") for k in kinds)}
    return Dialect(separator, decimal, gaps, by_name, levels)


def texts_for(name: str, options: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the TEXT of each option that names this column, or names no column."""
    texts = []
    for option in options:
        column, _, text = option.rpartition("=")
        if (own := find_column(column, names) if column else None) in (None, name):
            texts.append(option if own is None else text)
    return texts


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    """Finds the column of that name, or else the only one that differs in case or spacing."""
    if wanted in names:
        return wanted
    alike = [name for name in names if folded(name) == folded(wanted)]
    return alike[0] if len(alike) == 1 else None


def require_column(wanted: str, names: Sequence[str]) -> str:
    if (name := find_column(wanted, names)) is None:
        raise ValueError(f"there is no column {wanted!r}: {suggested(wanted, names)}")
    return name


def suggested(wanted: str, names: Sequence[str]) -> str:
    return suggestion(wanted, [printable(name) for name in names])


def folded(name: str) -> str:
    """Returns a name in a spelling that ignores letter case and spacing."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
