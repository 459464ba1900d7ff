"""Draws a page's plots as small separate images, which the browser arranges to suit its width."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftwell.report import html

WIDE, SQUARE = (3.9, 2.9), (2.6, 2.4)
# These are the inches to the left of the axes, below, to the right and above. A layout engine
# would draw each figure twice to find them.
MARGINS = 0.8, 0.5, 0.14, 0.28
STYLE: dict[Any, Any] = {
    "axes.formatter.limits": (-3, 4),
    "axes.formatter.offset_threshold": 5,
    "axes.titlesize": "medium",
    "legend.fontsize": "small",
}


def tile(
    draw: Callable[[Axes], object], description: str, inches: tuple[float, float] = WIDE
) -> str:
    (width, height), (left, below, right, above) = inches, MARGINS
    with rc_context(STYLE):
        figure = Figure(figsize=inches)
        box = left / width, below / height, 1 - (left + right) / width, 1 - (below + above) / height
        axes = figure.add_axes(box)
        # Ticks take most of the time.
        axes.locator_params(nbins=round(1.4 * width))
        draw(axes)
        return html.image(figure, description)


def tiled(tiles: Sequence[str], layout: str = "tiles") -> str:
    """`layout` is "tiles" for wide ones, "frames" for square ones, or "groups" for rows of two."""
    return f'<div class="{layout}" style="--count: {len(tiles)}">{"".join(tiles)}</div>'
