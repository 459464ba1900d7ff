"""Draws the marginals and the error of a solution over time."""

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from driftwell.report.drawing import COLOUR_MAP, new_figure, smoothed_histograms
from driftwell.report.interface import LawLike, SolutionLike, Variables, columns_of

TIMES, PATHS, PROFILE_DRAWS = 81, 6_000, 40_000


def marginals_figure(solution: SolutionLike, variables: Variables, shown: bool) -> Figure:
    """Draws each variable's density over time with quantiles, and its profile at three times."""
    columns = columns_of(solution.names, variables, 6)
    is_exact = len(solution.names) == 1 and not solution.loses_mass
    figure = new_figure((9, 0.4 + 2.5 * len(columns)), shown)
    times = np.linspace(solution.t0, solution.t1, TIMES)
    paths = solution.snapshots(times, PATHS)
    rows = figure.subplots(len(columns), 2, squeeze=False, sharey="row", width_ratios=(3, 1))
    for column, (history, profile) in zip(columns, rows, strict=True):
        values = paths[:, :, column]
        grid, densities = smoothed_histograms(values)
        peak = np.quantile(densities.max(1), 0.9)
        shading = PowerNorm(0.7, 0, peak, clip=True)
        mesh = history.pcolormesh(times, grid, densities.T, norm=shading, shading="gouraud")
        mesh.set(cmap=COLOUR_MAP, rasterized=True)
        quantiles = np.quantile(values, [0.05, 0.95], axis=1).T
        history.plot(times, values.mean(1), color="darkorange", label="mean")
        history.plot(times, quantiles, ":", color="darkorange", label=["5% and 95%", "_"])
        history.set(xlabel="t", ylim=(grid[0], grid[-1]))
        history.set_ylabel(solution.names[column], parse_math=False)
        for index, shade in ((0, "0.7"), (TIMES // 4, "lightsteelblue"), (-1, "navy")):
            if np.ptp(values[index]) <= 3 * (grid[1] - grid[0]):
                continue  # a point start is narrower than the grid
            line = solution.density(times[index], grid[:, None]) if is_exact else densities[index]
            profile.plot(line, grid, color=shade, label=f"t = {times[index]:.3g}")
        profile.set(xlabel="density", xlim=(0, 1.6 * max(peak, densities[-1].max())))
    for axes in rows[0]:
        axes.legend(loc="upper right", fontsize="small")
    return figure


def profiles_figure(law: LawLike) -> Figure:
    """Draws the density of each of the first six variables."""
    columns, draws = columns_of(law.names, None, 6), law.sample(PROFILE_DRAWS)
    figure = new_figure((9, 2.4 * (rows := -(-len(columns) // 3))))
    for column in columns:
        axes = figure.add_subplot(rows, min(3, len(columns)), column + 1)
        grid, (density,) = smoothed_histograms(draws[None, :, column])
        axes.plot(grid, density, color="navy")
        axes.set(ylim=(0, None), ylabel="density" * (column % 3 == 0))
        axes.set_xlabel(law.names[column], parse_math=False)
    return figure


def error_figure(solution: SolutionLike, shown: bool) -> Figure:
    """Draws the bound and the estimate over time, against the tolerance."""
    figure = new_figure((9, 2.8), shown)
    axes, error = figure.subplots(), solution.error
    if error.bounds is not None:
        axes.plot(error.times[1:], error.bounds[1:], ".-", color="navy", label="bound")
    axes.plot(error.times[1:], error.estimates[1:], ".-", color="darkorange", label="estimate")
    axes.axhline(solution.tol, color="0.4", linestyle="--", label="tolerance")
    axes.set(xlabel="t", xlim=(solution.t0, solution.t1))
    axes.set(ylabel="KL divergence (nats)", yscale="log")
    axes.legend(loc="lower right", fontsize="small")
    return figure
