"""Draws sets of points side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from driftwell.core.arrays import Floats
from driftwell.report.drawing import COLOURS, new_figure, visible_range

MOST_DOTS = 2_500


def snapshots_figure(
    titles: Sequence[str], sets: Mapping[str, Floats | Sequence[Floats]]
) -> Figure:
    """Draws a panel for each title. Each of `sets` has a label, and points (n, d) for each panel.

    One coordinate is drawn as a histogram. Of more, the first two are drawn as dots.
    """
    figure = new_figure((0.6 + 2.7 * len(titles), 3))
    shown = np.concatenate([x[:MOST_DOTS, :2] for series in sets.values() for x in series])
    flat = shown.shape[1] == 1
    panels = figure.subplots(1, len(titles), sharex=True, sharey=not flat, squeeze=False)[0]
    for index, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set(title=title, xlim=visible_range(shown[:, 0]))
        edges = np.linspace(*visible_range(next(iter(sets.values()))[index][:, 0]), 50)
        for (label, series), colour in zip(sets.items(), COLOURS, strict=False):
            x = series[index]
            if flat:
                heights = np.histogram(x, edges)[0] / len(x) / np.diff(edges)
                axes.stairs(heights, edges, color=colour, label=label)
            else:
                dots = x[:MOST_DOTS, :2].T
                axes.scatter(*dots, s=4, color=colour, alpha=0.45, linewidths=0, label=label)
                axes.set_ylim(visible_range(shown[:, 1]))
    panels[0].legend(fontsize="small", markerscale=3)
    return figure
