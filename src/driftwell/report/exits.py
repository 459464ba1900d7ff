"""Draws when and where mass leaves."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftwell.core.arrays import Floats
from driftwell.report import html
from driftwell.report.drawing import new_figure
from driftwell.report.interface import SolutionLike, wall_label
from driftwell.report.tiles import tile, tiled

TIMES = 400
# The plot ends when all but this share of what leaves by t1 has left.
LAST_SHARE = 2e-3


def exits_figure(solution: SolutionLike, shown: bool) -> Figure:
    """Draws the density of the exit time at each wall, and below it the mass that is left."""
    times, figure = _times(solution), new_figure((8, 5), shown)
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    _draw_rates(above, solution, times)
    _draw_survival(below, solution, times)
    above.set_xlabel("")
    return figure


def exits_section(solution: SolutionLike) -> str:
    """Shows the same on a page. With killing alone there are no walls to show."""
    plots = {"The mass that is left": _draw_survival}
    if solution.exited(np.array([solution.t1])).any():
        plots = {"The exit time's density at each wall": _draw_rates} | plots
    times = _times(solution)
    tiles = [tile(partial(draw, solution=solution, times=times), k) for k, draw in plots.items()]
    return html.section("Exits", tiled(tiles))


def _times(solution: SolutionLike) -> Floats:
    times = np.union1d(np.linspace(solution.t0, solution.t1, TIMES), solution.error.times)
    changes = np.abs(solution.survival(times) - solution.survival(times[-1:]))
    end = times[: np.flatnonzero(changes >= LAST_SHARE * changes.max())[-1] + 2][-1]
    return np.linspace(solution.t0, end, TIMES)


def _draw_rates(axes: Axes, solution: SolutionLike, times: Floats) -> None:
    rates, totals = solution.exit_rate(times), solution.exited(np.array([solution.t1]))[0]
    for k, side in np.argwhere(totals > 0).tolist():
        label = f"{wall_label(solution.names[k], side)}: {totals[k, side]:.4g}"
        axes.plot(times, rates[:, k, side], label=label.replace("$", r"\$"))
    if totals.any():
        axes.legend(title=f"absorbed by t = {solution.t1:.4g}")
    axes.set(xlabel="t", ylabel="density of the exit time", xlim=(0, times[-1]), ylim=(0, None))


def _draw_survival(axes: Axes, solution: SolutionLike, times: Floats) -> None:
    axes.plot(times, solution.survival(times), color="navy")
    axes.set(xlabel="t", ylabel="mass that is left", xlim=(0, times[-1]), ylim=(0, None))
