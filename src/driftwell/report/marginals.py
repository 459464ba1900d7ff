"""Draws each variable's own density, at one time and through time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import NonUniformImage

from driftwell.core.arrays import Floats
from driftwell.report.drawing import BINS, COLOUR_MAP, new_figure
from driftwell.report.interface import SolutionLike, Variables, columns_of
from driftwell.report.slices import Slice, edges_around, middles

MOST_VARIABLES, TIMES, PATHS = 6, 81, 6_000


def marginals_figure(solution: SolutionLike, variables: Variables, shown: bool) -> Figure:
    """Draws each variable's density over time, and beside that its density at the end."""
    columns = columns_of(solution.names, variables, MOST_VARIABLES)
    figure = new_figure((9, 0.4 + 2.5 * len(columns)), shown)
    times, weights = np.linspace(solution.t0, solution.t1, TIMES), np.full(PATHS, 1 / PATHS)
    draws = zip(times, solution.snapshots(times, PATHS), strict=True)
    slices = [Slice(solution.path, t, (x, weights)) for t, x in draws]
    rows = figure.subplots(len(columns), 2, squeeze=False, width_ratios=(2, 1))
    for column, (history, profile) in zip(columns, rows, strict=True):
        draw_history(history, slices, column, solution.names[column])
        draw_profile(profile, slices[-1], column, solution.names[column])
    rows[0, 0].legend(loc="upper right", fontsize="small")
    return figure


def draw_history(axes: Axes, slices: Sequence[Slice], column: int, name: str) -> None:
    """Shades a variable's density over time, under its mean and two quantiles."""
    edges, times = edges_around(slices, column, BINS), np.array([each.t for each in slices])
    densities = np.array([each.density([column], [edges], quick=True) for each in slices])
    # A narrow start would otherwise leave all that follows pale.
    shading = PowerNorm(0.7, 0, np.quantile(densities.max(1), 0.9), clip=True)
    box = times[0], times[-1], edges[0], edges[-1]
    picture = NonUniformImage(axes, interpolation="bilinear", cmap=COLOUR_MAP, extent=box)
    picture.set_norm(shading)
    picture.set_data(times, middles(edges), densities.T)
    axes.add_image(picture)
    # On a circle, a mean and quantiles would depend on where it is cut.
    if not slices[0].path.domain.wraps[column]:
        means = [each.points[:, column].mean() for each in slices]
        quantiles = [_quantiles(each.points[:, column]) for each in slices]
        axes.plot(times, means, color="darkorange", label="mean")
        axes.plot(times, quantiles, ":", color="darkorange", label=["5% and 95%", "_"])
    axes.set(xlabel="t", xlim=box[:2], ylim=box[2:])
    axes.set_ylabel(name, parse_math=False)


def _quantiles(values: Floats) -> Floats:
    """A grid's points repeat its nodes, so each node's mass is spread to both sides of it."""
    nodes, counts = np.unique(values, return_counts=True)
    return np.interp([0.05, 0.95], (counts.cumsum() - counts / 2) / len(values), nodes)


def draw_profile(axes: Axes, law: Slice, column: int, name: str, is_steady: bool = False) -> None:
    edges = edges_around([law], column, BINS)
    x, density = middles(edges), law.density([column], [edges])
    axes.fill_between(x, density, color="lightsteelblue", alpha=0.5, linewidth=0)
    axes.plot(x, density, color="navy")
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1.08 * density.max()))
    axes.set_ylabel("steady density" if is_steady else f"density at t = {law.t:.4g}")
    axes.set_xlabel(name, parse_math=False)
