"""Reads TOML tables, and refuses the keys which nobody would read."""

from collections.abc import Collection
from typing import Any

from driftwell.cli.suggestions import suggestion

MISPLACED = "(a key of the whole problem goes above the first [table])"
_REQUIRED = object()


class Table:
    """Holds the table named `where`, whose keys must be among `allowed` in any letter case."""

    def __init__(self, where: str, content: object, allowed: Collection[str]) -> None:
        if not isinstance(content, dict):
            raise ValueError(f"{where} must be a table, found {content!r:.60}")
        self._prefix = f"{where}." if where else ""
        self._hint = "" if where else f" {MISPLACED}"
        self._content: dict[str, Any] = {}
        for key, value in content.items():
            if key.lower() not in allowed:
                raise ValueError(f"unknown key {self.path(key)!r}: {suggestion(key, allowed)}")
            if key.lower() in self._content:
                raise ValueError(f"the key {self.path(key)!r} is given twice")
            self._content[key.lower()] = value

    def __contains__(self, key: str) -> bool:
        return key in self._content

    def path(self, key: str) -> str:
        return self._prefix + key

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        if key not in self and default is _REQUIRED:
            raise ValueError(f"the key {self.path(key)!r} is missing{self._hint}")
        return self._content.get(key, default)

    def one_of(self, *keys: str) -> str:
        """Returns the one among `keys` that is given."""
        given = [key for key in keys if key in self]
        if len(given) != 1:
            wanted = " or ".join(repr(self.path(key)) for key in keys)
            raise ValueError(f"give exactly one of {wanted}, found {len(given)}{self._hint}")
        return given[0]


def kind_of(where: str, content: object, kinds: Collection[str], default: str) -> str:
    """Returns the word under the key `where`, which decides what other keys the table may have."""
    key = where.rpartition(".")[2]
    entries = content.items() if isinstance(content, dict) else ()
    kind = str(next((value for name, value in entries if name.lower() == key), default))
    kind = kind.lower().replace("-", "_").replace(" ", "_")
    if kind not in kinds:
        raise ValueError(f"unknown {where} {kind!r}: {suggestion(kind, kinds)}")
    return kind
