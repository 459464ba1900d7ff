"""Reads the JSON data of `driftwell sample`."""

import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from driftwell.core.files import require_input

LARGEST_DATA = 2**28
QUOTED_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?\s*", re.IGNORECASE)


def read_data(path: Path) -> dict[str, Any]:
    """Returns the file's entries, with each list as an array."""
    require_input(path, "data file", LARGEST_DATA)
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_object)
        if not isinstance(content, dict):
            raise ValueError('it must hold an object, such as {"y": [1, 2]}')
        return {name: _entry(name, value) for name, value in content.items()}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not usable JSON data: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r} is given twice")
    return entries


def _entry(name: str, value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(f"{name!r} is NaN")
    if isinstance(value, str) and QUOTED_NUMBER.fullmatch(value):
        raise ValueError(f"{name!r} is a number in quotes")
    if not isinstance(value, list):
        return value
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"{name!r} has rows of unequal length") from None
    if array.dtype.kind == "O" and any(isinstance(item, dict) for item in array.flat):
        raise ValueError(f'{name!r} lists records: give a list a column, as {{"y": [1, 2]}}')
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise ValueError(f"{name!r} has a gap (null or NaN) or an infinity")
    if array.dtype.kind == "U" and any(map(QUOTED_NUMBER.fullmatch, np.unique(array))):
        raise ValueError(f"{name!r} has numbers in quotes, or text among numbers")
    return array
