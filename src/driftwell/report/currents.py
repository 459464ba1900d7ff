"""Draws the density of one or two variables at one time, with the current that moves it."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from driftwell.report.drawing import COLOUR_MAP, new_figure, visible_range
from driftwell.report.interface import LawLike, Variables, columns_of

CELLS, ARROW_SPACING, DRAWS = 100, 5, 40_000


def current_figure(law: LawLike, variables: Variables, shown: bool) -> Figure:
    """Draws exact values up to two dimensions, and a smoothed histogram of two variables above."""
    is_at_rest = law.is_at_rest()
    title = f"density and current at t = {law.t:.4g}"
    if law.is_steady:
        title = "steady density" + (
            ", with no current beyond the error" if is_at_rest else " and current"
        )
    if len(law.names) == 1:
        return _line_figure(law, title, is_at_rest, shown)
    columns = columns_of(law.names, variables, 2)
    if len(set(columns)) != 2:
        raise ValueError(f"a current is drawn for two variables, found {len(set(columns))}")
    draws = law.sample(DRAWS)
    edges = [np.linspace(*visible_range(draws[:, column]), CELLS + 1) for column in columns]
    grid = np.stack(np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"), -1)
    if len(law.names) == 2:
        points = grid[..., np.argsort(columns)]
        density = law.density(points)
        current = np.moveaxis(law.velocity(points)[..., columns], -1, 0) * density
    else:
        area = np.prod([e[1] - e[0] for e in edges])
        sums = [
            np.histogramdd(draws[:, columns], edges, weights=weights / DRAWS / area)[0]
            for weights in (np.ones(DRAWS), *law.velocity(draws)[:, columns].T)
        ]
        smooth = gaussian_filter(sums, 2.0, axes=(1, 2))
        density, current = smooth[0], smooth[1:]
    figure = new_figure((6, 4.8), shown)
    axes, (across, up) = figure.subplots(), np.moveaxis(grid, -1, 0)
    figure.colorbar(axes.pcolormesh(across, up, density, cmap=COLOUR_MAP), label="density")
    few = (slice(ARROW_SPACING // 2, None, ARROW_SPACING),) * 2
    # The longest arrow spans the spacing between two, in the picture's own proportions.
    in_cells = np.hypot(*(j / (e[1] - e[0]) for j, e in zip(current, edges, strict=True)))
    arrows = (np.where(in_cells > 0.03 * in_cells.max(), j, np.nan)[few] for j in current)
    scale = in_cells.max() / (1.5 * ARROW_SPACING) or 1.0
    style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "color": "darkorange"}
    if not is_at_rest:
        axes.quiver(across[few], up[few], *arrows, scale=scale, pivot="middle", **style)
    axes.set_title(title)
    axes.set_xlabel(law.names[columns[0]], parse_math=False)
    axes.set_ylabel(law.names[columns[1]], parse_math=False)
    return figure


def _line_figure(law: LawLike, title: str, is_at_rest: bool, shown: bool) -> Figure:
    x = np.linspace(*visible_range(law.sample(DRAWS // 10)), 4 * CELLS)[:, None]
    density, figure = law.density(x), new_figure(shown=shown)
    above, below = figure.subplots(2, sharex=True)
    above.plot(x, density, color="navy")
    above.set(title=title, ylabel="density", ylim=(0, None))
    below.plot(x, density * law.velocity(x)[:, 0] * (not is_at_rest), color="darkorange")
    below.locator_params("y", nbins=4)
    below.axhline(0, color="0.7", linewidth=0.8)
    below.set_ylabel("current")
    below.set_xlabel(law.names[0], parse_math=False)
    return figure
