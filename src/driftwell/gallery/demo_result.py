"""What a demo hands back."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure


class DemoResult(NamedTuple):
    """Lines of figures, a picture, and for any further file its suffix and what writes it."""

    lines: list[str]
    picture: Figure
    files: Mapping[str, Callable[[Path], None]] = {}
