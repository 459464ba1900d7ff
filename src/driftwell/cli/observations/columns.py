"""Decides from a table's header what each column means for a fit."""

import difflib
from collections.abc import Collection, Mapping, Sequence

from driftwell.cli.tables.dialect import folded, require_column

# Each role has an option of its own name, and these usual headers.
HEADERS = {
    "time": ("t", "time", "times", "rt", "response_time", "reaction_time", "exit_time"),
    "choice": ("choice", "wall", "response", "boundary"),
    "censored": ("censored", "is_censored"),
    "path": ("path", "path_id", "id", "trajectory", "track", "track_id", "series", "subject"),
}
# A header is taken for a misspelt name if they are this alike, from 0 to 1.
ALIKE = 0.8


class Columns:
    """Gives each of the `headers` at most one meaning.

    A meaning is a role, written as its option ("--time"), or one of the problem's `names`. Columns
    that are `given` for a meaning come first, then exact headers, then those in another case.
    """

    def __init__(
        self,
        headers: Sequence[str],
        names: Collection[str],
        given: Mapping[str, str],
        left_out: Collection[str],
    ) -> None:
        self.headers, self._names = list(headers), names
        self._found = {key: [require_column(own, headers)] for key, own in given.items()}
        taken = [own for (own,) in self._found.values()]
        if twice := [own for own in taken if taken.count(own) > 1]:
            raise ValueError(f"the options give the column {twice[0]!r} two meanings")
        words = {word: f"--{role}" for role, usual in HEADERS.items() for word in usual}
        words |= {name: name for name in names}
        for place, header in enumerate(headers, 1):
            if header in taken or header in left_out:
                continue
            # The reader tells equal headers apart by their places.
            word = header.removesuffix(f" {place}")
            alike = [word] if word in words else [w for w in words if folded(w) == folded(word)]
            for meaning in {words[each] for each in alike} - set(given):
                if len(alike) > 1:
                    raise ValueError(
                        f"the column {header!r} could be {' or '.join(alike)}: "
                        f"pass {option_for(words[alike[0]])} or {option_for(words[alike[1]])}"
                    )
                self._found.setdefault(meaning, []).append(header)

    def __contains__(self, meaning: str) -> bool:
        return meaning in self._found

    def __getitem__(self, meaning: str) -> str:
        """Returns the one column with this meaning."""
        found, what = self._found.get(meaning, []), meaning.removeprefix("--")
        if len(found) != 1:
            fault = f"{listed(found)} could each be" if found else "no column is named"
            among = "" if found else f" (there are {listed(self.headers)})"
            raise ValueError(f"{fault} {what!r}{among}: pass {option_for(meaning)}")
        return found[0]

    def kinds(self) -> dict[str, str]:
        """Returns how a text file's columns must be read. Labels keep their text."""
        labels = {"--choice": "category", "--censored": "category", "--path": "other"}
        return {own[0]: labels.get(k, "number") for k, own in self._found.items() if len(own) == 1}

    def unknown(self) -> list[str]:
        """Returns the columns that have no meaning."""
        known = {header for found in self._found.values() for header in found}
        return [header for header in self.headers if header not in known]

    def resembled_by(self, header: str) -> str | None:
        """Returns a name with no column, of which the header may be another spelling."""
        lacking = {folded(name): name for name in self._names if name not in self}
        spellings = folded(header), folded(header.partition("(")[0].partition("[")[0])
        close = (difflib.get_close_matches(word, lacking, 1, ALIKE) for word in spellings)
        return next((lacking[found[0]] for found in close if found), None)


def option_for(meaning: str) -> str:
    return f"{meaning} COLUMN" if meaning.startswith("--") else f"--column {meaning}=COLUMN"


def listed(headers: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(f"{header!r:.60}" for header in headers[:most])
    return shown + f" and {len(headers) - most:,} more" * (len(headers) > most)
