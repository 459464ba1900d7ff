"""Builds the HTML report on a table, which compares groups of each column's values."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from driftwell.report import html
from driftwell.report.drawing import COLOURS, visible_range
from driftwell.report.tiles import tile, tiled

MOST_COLUMNS, MOST_LEVELS = 18, 8
Groups = Mapping[str, np.ndarray]


def render_table_page(title: str, lead: str, summary: str, columns: Mapping[str, Groups]) -> str:
    """Returns the page, with a panel for each column and a histogram for each of its groups."""
    body = html.verdict("plain", lead) + html.listing(summary)
    shown = list(columns.items())[:MOST_COLUMNS]
    if shown:
        tiles = [
            tile(partial(_draw_column, name=name, groups=groups), f"The values of {name}")
            for name, groups in shown
        ]
        body += html.section(f"Columns ({len(shown)} of {len(columns)})", tiled(tiles))
    return html.page(title, body)


def _draw_column(axes: Axes, name: str, groups: Groups) -> None:
    is_numeric = all(values.dtype.kind in "iuf" for values in groups.values())
    (_draw_numbers if is_numeric else _draw_levels)(axes, groups)
    axes.set_title(f"{name:.36}", parse_math=False)
    axes.legend()


def _draw_numbers(axes: Axes, groups: Groups) -> None:
    edges = np.histogram_bin_edges([], 24, visible_range(np.concatenate(list(groups.values()))))
    for (label, values), colour in zip(groups.items(), COLOURS, strict=False):
        shares = np.histogram(values, edges)[0] / len(values)
        axes.stairs(shares, edges, color=colour, label=label, linewidth=1.5)
    axes.set_ylabel("share")
    axes.locator_params(nbins=5)


def _draw_levels(axes: Axes, groups: Groups) -> None:
    counts = {label: Counter(values.tolist()) for label, values in groups.items()}
    levels = [level for level, _ in sum(counts.values(), Counter()).most_common(MOST_LEVELS)]
    for index, ((label, count), colour) in enumerate(zip(counts.items(), COLOURS, strict=False)):
        shares = [count[level] / count.total() for level in levels]
        axes.barh(np.arange(len(levels)) + 0.4 * index, shares, 0.4, color=colour, label=label)
    labels = [f"{level!s:.14}" for level in levels]
    axes.set_yticks(np.arange(len(levels)) + 0.2, labels, parse_math=False)
    axes.set_xlabel("share")
    # The levels' names need a wider margin than numbers do.
    axes.set_position(axes.get_position().shrunk(0.78, 1).anchored("E", axes.get_position()))
