"""Draws when and where mass leaves."""

import numpy as np
from matplotlib.figure import Figure

from driftwell.report.drawing import new_figure
from driftwell.report.interface import SolutionLike, wall_label

TIMES = 400
# The plot ends when all but this share of what leaves by t1 has left.
LAST_SHARE = 2e-3


def exits_figure(solution: SolutionLike, shown: bool) -> Figure:
    """Draws the density of the exit time at each wall, and below it the mass that is left."""
    times = np.union1d(np.linspace(solution.t0, solution.t1, TIMES), solution.error.times)
    changes = np.abs(solution.survival(times) - solution.survival(times[-1:]))
    end = times[: np.flatnonzero(changes >= LAST_SHARE * changes.max())[-1] + 2][-1]
    times, figure = np.linspace(solution.t0, end, TIMES), new_figure((8, 5), shown)
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    rates, totals = solution.exit_rate(times), solution.exited(np.array([solution.t1]))[0]
    for k, side in np.argwhere(totals > 0).tolist():
        label = f"{wall_label(solution.names[k], side)}: {totals[k, side]:.4g}"
        above.plot(times, rates[:, k, side], label=label.replace("$", r"\$"))
    if totals.any():
        above.legend(title=f"absorbed by t = {solution.t1:.4g}")
    above.set(ylabel="density of the exit time", ylim=(0, None))
    below.plot(times, solution.survival(times), color="navy")
    below.set(xlabel="t", ylabel="mass that is left", xlim=(0, end), ylim=(0, None))
    return figure
