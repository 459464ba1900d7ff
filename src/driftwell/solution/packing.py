"""Turns an object's attributes into the named arrays of a file, and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def packed(prefix: str, owner: object, names: Iterable[str]) -> Arrays:
    """Returns attributes as arrays prefix/name. A list goes under prefix/name/0, /1 and so on."""
    arrays: Arrays = {}
    for name in names:
        value = getattr(owner, name)
        if isinstance(value, list):
            arrays |= {f"{prefix}/{name}/{index}": item for index, item in enumerate(value)}
        elif value is not None:
            arrays[f"{prefix}/{name}"] = np.asarray(value)
    return arrays


def unpacked(prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Undoes `packed`."""
    values: dict[str, Any] = {}
    # Shorter keys come first, so that name/10 follows name/9.
    for key in sorted(arrays, key=lambda key: (len(key), key)):
        if key.startswith(f"{prefix}/"):
            name, _, index = key.removeprefix(f"{prefix}/").partition("/")
            values[name] = [*values.get(name, []), arrays[key]] if index else arrays[key]
    return values
