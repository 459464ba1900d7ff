"""Every demo returns a `DemoResult`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure


class DemoResult(NamedTuple):
    """Holds lines to print, a picture, and a writer for the suffix of each further file."""

    lines: list[str]
    picture: Figure
    files: Mapping[str, Callable[[Path], None]] = {}
