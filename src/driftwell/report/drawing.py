"""Holds what all figures share: their layout, colours, axis ranges and histograms."""

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from driftwell.core.arrays import Floats

COLOUR_MAP = "Blues"
COLOURS = ("darkorange", "navy", "seagreen")
BINS = 120


def new_figure(inches: tuple[float, float] | None = None, shown: bool = False) -> Figure:
    """Returns an empty figure. If it is `shown`, `pyplot.show` and notebooks display it."""
    if not shown:
        return Figure(figsize=inches, layout="constrained")
    from matplotlib import pyplot  # picks a backend, which files do not need

    return pyplot.figure(figsize=inches, layout="constrained")


def visible_range(values: Floats) -> tuple[float, float]:
    """Returns axis limits around nearly all values, less a heavy tail that would dwarf the bulk."""
    low, first, last, high = np.quantile(values, [0.0005, 0.02, 0.98, 0.9995])
    if last > first:
        low, high = max(low, first - (last - first) / 2), min(high, last + (last - first) / 2)
    return low - 0.04 * (high - low), high + 0.04 * (high - low)


def smoothed_histograms(values: Floats) -> tuple[Floats, Floats]:
    """Returns a grid, and on it the density of each row of `values`, of shape (rows, BINS)."""
    edges = np.linspace(*visible_range(values), BINS + 1)
    grid = (edges[1:] + edges[:-1]) / 2
    counts = np.array([np.histogram(row, edges)[0] for row in values], float)
    return grid, gaussian_filter1d(counts, 1.8) / values.shape[1] / (edges[1] - edges[0])
