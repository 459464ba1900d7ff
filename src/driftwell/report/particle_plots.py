"""Draws the particles of a flow, and its divergence at each step."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftwell.core.arrays import Floats
from driftwell.report.drawing import new_figure

MOST_PATHS, MOST_DOTS = 150, 3_000


def run_figure(particles: Floats, trajectory: Floats | None, history: Floats) -> Figure:
    figure = new_figure((9, 3.6), shown=True)
    places, progress = figure.subplots(1, 2)
    draw_particles(places, particles, trajectory)
    progress.plot(history, ".-" if len(history) < 40 else "-")
    progress.locator_params("x", integer=True)
    progress.set_yscale("symlog", linthresh=0.01)
    progress.set(xlabel="step", ylabel="divergence")
    progress.set_ylim(bottom=0, auto=None)
    return figure


def draw_particles(axes: Axes, particles: Floats, trajectory: Floats | None) -> None:
    """Draws the first two coordinates. A lone one is drawn against the step, or as a histogram."""
    if trajectory is not None:
        paths = trajectory[:, :: len(particles) // MOST_PATHS + 1]
        across = np.arange(len(paths)) if paths.shape[2] == 1 else paths[:, :, 0]
        axes.plot(across, paths[:, :, :2][:, :, -1], color="steelblue", alpha=0.35, linewidth=0.7)
    if particles.shape[1] > 1:
        dots = particles[:: len(particles) // MOST_DOTS + 1, :2]
        axes.scatter(dots[:, 0], dots[:, 1], s=5, color="navy", linewidths=0, zorder=3)
        axes.set(xlabel="x0", ylabel="x1")
    elif trajectory is None:
        axes.hist(particles[:, 0], 40, density=True, color="navy")
        axes.set(xlabel="x0", ylabel="density")
    else:
        axes.set(xlabel="step", ylabel="x0")
