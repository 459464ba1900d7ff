"""Writes a solution as a GIF."""

from pathlib import Path

import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure

from driftwell.core.files import PathLike, replacing
from driftwell.report.drawing import smoothed_histograms, visible_range
from driftwell.report.interface import SolutionLike, Variables, columns_of

FRAMES, PATHS = 60, 3_000


def write_animation(solution: SolutionLike, path: PathLike, variables: Variables = None) -> None:
    """Animates one variable as its density, or two as moving particles."""
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"path must end in .gif, found {str(path)!r}")
    columns = columns_of(solution.names, variables, 2)
    if len(columns) not in (1, 2):
        raise ValueError(f"variables must name one or two variables, found {len(columns)}")
    times = np.linspace(solution.t0, solution.t1, FRAMES)
    draws = solution.snapshots if solution.loses_mass else solution.trajectories
    paths = draws(times, PATHS)[:, :, columns]
    figure = Figure(figsize=(4.8, 4.2))
    figure.subplots_adjust(left=0.16, bottom=0.13)
    axes = figure.subplots(subplot_kw={"xlim": visible_range(paths[..., 0])})
    axes.set_xlabel(solution.names[columns[0]], parse_math=False)
    if len(columns) == 1:
        grid, heights = smoothed_histograms(paths[..., 0])
        if len(solution.names) == 1:
            heights = np.array([solution.density(t, grid[:, None]) for t in times])
        (curve,) = axes.plot(grid, heights[0], color="navy", linewidth=2)
        axes.set(ylabel="density", ylim=(0, 1.2 * np.quantile(heights.max(1), 0.9)))
    else:
        across, up = paths[0].T
        dots = axes.scatter(across, up, s=4, color="navy", alpha=0.35, linewidths=0)
        axes.set_ylabel(solution.names[columns[1]], parse_math=False)
        axes.set_ylim(visible_range(paths[..., 1]))
    writer = PillowWriter(fps=15)
    with replacing(path) as scratch, writer.saving(figure, scratch, dpi=80):
        for index, t in enumerate(times):
            if len(columns) == 1:
                curve.set_ydata(heights[index])
            else:
                dots.set_offsets(paths[index])
            axes.set_title(f"t = {t:.3g}")
            writer.grab_frame()
