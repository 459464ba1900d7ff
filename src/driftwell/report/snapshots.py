"""Sets of points side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from driftwell.core.arrays import Array
from driftwell.report.evolution import visible_range

MOST_DOTS = 2_500
COLOURS = ("darkorange", "navy", "seagreen")


def snapshots_figure(titles: Sequence[str], sets: Mapping[str, Array]) -> Figure:
    """A panel for each title, with each set's points (n, d) for it.

    One coordinate is drawn as a histogram. Of more, the first two are drawn as dots.
    """
    figure = Figure(figsize=(0.6 + 2.7 * len(titles), 3), layout="constrained")
    shown = np.concatenate([x[:MOST_DOTS, :2] for clouds in sets.values() for x in clouds])
    flat = shown.shape[1] == 1
    panels = figure.subplots(1, len(titles), sharex=True, sharey=not flat, squeeze=False)[0]
    for index, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set(title=title, xlim=visible_range(shown[:, 0]))
        edges = np.linspace(*visible_range(next(iter(sets.values()))[index][:, 0]), 50)
        for (label, clouds), colour in zip(sets.items(), COLOURS, strict=False):
            x = clouds[index]
            if flat:
                heights = np.histogram(x, edges)[0] / len(x) / np.diff(edges)
                axes.stairs(heights, edges, color=colour, label=label)
            else:
                dots = x[:MOST_DOTS, :2].T
                axes.scatter(*dots, s=4, color=colour, alpha=0.45, linewidths=0, label=label)
                axes.set_ylim(visible_range(shown[:, 1]))
    panels[0].legend(fontsize="small", markerscale=3)
    return figure
