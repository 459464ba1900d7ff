"""Draws the error of a solution over time."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftwell.report.drawing import new_figure
from driftwell.report.interface import SolutionLike


def error_figure(solution: SolutionLike, shown: bool) -> Figure:
    figure = new_figure((9, 2.8), shown)
    draw_error(figure.subplots(), solution)
    return figure


def draw_error(axes: Axes, solution: SolutionLike) -> None:
    """Draws the bound and the estimate over time, against the tolerance."""
    error = solution.error
    if error.bounds is not None:
        axes.plot(error.times[1:], error.bounds[1:], ".-", color="navy", label="bound")
    axes.plot(error.times[1:], error.estimates[1:], ".-", color="darkorange", label="estimate")
    axes.axhline(solution.tol, color="0.4", linestyle="--", label="tolerance")
    axes.set(xlabel="t", xlim=(solution.t0, solution.t1))
    axes.set(ylabel="KL divergence (nats)", yscale="log")
    # Over fewer decades the minor ticks get labels, which crowd out the axis's own.
    axes.set_ylim(bottom=min(axes.get_ylim()[0], axes.get_ylim()[1] / 100))
    axes.legend(fontsize="small")
