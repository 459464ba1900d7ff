"""Suggests what a misspelt name may have meant."""

import difflib
from collections.abc import Collection


def suggestion(word: str, known: Collection[str]) -> str:
    spellings = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), spellings, n=1):
        return f"did you mean {spellings[close[0]]!r}?"
    return f"expected one of {', '.join(known):.300}"
