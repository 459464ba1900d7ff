"""What the user's options say of a table, and how they name its columns."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from driftwell.cli.suggestions import suggestion
from driftwell.estimators.tables.frames import printable


class Dialect(NamedTuple):
    """`kinds` is by column name. Each of `gaps` and `levels` is a TEXT, or COLUMN=TEXT."""

    separator: str | None = None
    decimal: str | None = None
    gaps: Sequence[str] = ()
    kinds: Mapping[str, str] = {}
    levels: Sequence[str] = ()

    def kinds_among(self, names: Sequence[str]) -> dict[str, str]:
        """`kinds` by the table's own names, all of which it must have."""
        return {named(name, names): kind for name, kind in self.kinds.items()}

    def require_columns(self, names: Sequence[str]) -> None:
        """Fails if a COLUMN=TEXT names none of these, since its mark would match nothing."""
        for option in (*self.gaps, *self.levels):
            if re.search(r"\w", column := option.rpartition("=")[0]):
                named(column, names)

    def kinds_for(self, names: Sequence[str]) -> list[str | None]:
        """Each column's kind, if it has one."""
        kinds = {matched(name, names): kind for name, kind in self.kinds.items()}
        return [kinds.get(name) for name in names]


def texts_for(name: str, options: Sequence[str], names: Sequence[str]) -> list[str]:
    """The texts that such options give for that column."""
    texts = []
    for option in options:
        column, _, text = option.rpartition("=")
        if (own := matched(column, names) if column else None) in (None, name):
            texts.append(option if own is None else text)
    return texts


def matched(wanted: str, names: Sequence[str]) -> str | None:
    """The column of that name, or else the only one that differs in case or spacing alone."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _folded(name) == _folded(wanted)]
    return alike[0] if len(alike) == 1 else None


def named(wanted: str, names: Sequence[str]) -> str:
    if (name := matched(wanted, names)) is None:
        raise ValueError(f"there is no column {wanted!r}: {suggested(wanted, names)}")
    return name


def suggested(wanted: str, names: Sequence[str]) -> str:
    return suggestion(wanted, [printable(name) for name in names])


def _folded(name: str) -> str:
    # A letter that Windows saved as one byte was read as an escape, such as \xf6.
    name = re.sub(r"\\x([c-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), name)
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
