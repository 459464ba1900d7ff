"""Figures of a particle flow."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from driftwell.core.arrays import Floats
from driftwell.report.plots import shown_figure

MOST_PATHS, MOST_DOTS = 150, 3_000


def run_figure(particles: Floats, trajectory: Floats | None, history: Floats) -> Figure:
    figure = shown_figure()
    figure.set_size_inches(9, 3.6)
    places, progress = figure.subplots(1, 2)
    draw_particles(places, particles, trajectory)
    _draw_history(progress, history)
    return figure


def draw_particles(axes: Axes, particles: Floats, trajectory: Floats | None) -> None:
    """The first two coordinates. A lone one is drawn against the step, or as a histogram."""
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


def _draw_history(axes: Axes, history: Floats) -> None:
    axes.plot(history, ".-" if len(history) < 40 else "-")
    axes.locator_params("x", integer=True)
    axes.set_yscale("symlog", linthresh=0.01)
    axes.set(xlabel="step", ylabel="divergence")
    axes.set_ylim(bottom=0, auto=None)
