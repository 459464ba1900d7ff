"""Draws the README's picture: `uv run python -m benchmarks.picture`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import driftwell as dw
from benchmarks.wells import Wells
from driftwell.gallery.references import FiniteVolumeLaw, kl_from_draws

PICTURE = Path(__file__).parents[1] / "docs/wells.png"
SHOWN_TIMES = 0.1, 0.45, 1.0
SIDE = np.linspace(-2.5, 2.5, 81)


class TrueLaw:
    """The product of a fine grid along each turned axis. The solver is not told of those axes."""

    def __init__(self, wells):
        self.axes, start = wells.axes, stats.norm(0, wells.start_sd).pdf

        def factor(depth, tilt):
            drift, pressure = lambda t, y, p: depth * y - y**3 + tilt, lambda y, p: p
            return FiniteVolumeLaw(-5, 5, start, drift, pressure, wells.t1, 1_500)

        self.factors = list(map(factor, wells.depths, wells.tilts, strict=True))

    def log_density(self, t, x):
        columns = (x @ self.axes).T[:, :, None]
        return sum(law.log_density(t, y) for law, y in zip(self.factors, columns, strict=True))


def plane(wells):
    """Returns points along the two deepest wells, with each other axis on its deeper side."""
    y = np.tile(np.sign(wells.tilts), (len(SIDE), len(SIDE), 1))
    y[..., np.argsort(wells.depths)[-2:]] = np.stack(np.meshgrid(SIDE, SIDE), -1)
    return y.reshape(-1, wells.dim) @ wells.axes.T


def draw_density(axes, solution, truth, t, x):
    found, true = (
        np.exp(law.log_density(t, x)).reshape(len(SIDE), -1) for law in (solution, truth)
    )
    levels = true.max() * np.array([0, 0.05, 0.2, 0.4, 0.6, 0.8, 1.1])
    axes.contourf(SIDE, SIDE, found, levels, cmap="Blues", vmin=levels[1], vmax=1.4 * true.max())
    axes.contour(SIDE, SIDE, true, levels[1:-1], colors="black", linewidths=0.7, linestyles=":")
    axes.set(aspect="equal", xticks=[], yticks=[], xlabel=f"t = {t:g}")


def draw_errors(axes, solution, truth):
    error, times = solution.error, np.linspace(0.1, solution.t1, 10)
    true = [kl_from_draws(solution, t, lambda x, t=t: truth.log_density(t, x)) for t in times]
    print(f"{solution.summary()}; true error {max(true):.2g}")
    axes.plot(error.times[1:], error.bounds[1:], color="C1", label="reported bound")
    axes.plot(error.times[1:], error.estimates[1:], color="C0", label="reported estimate")
    axes.plot(times, true, "k.", label="true error")
    axes.set(yscale="log", xlabel="t", xlim=(0, None), ylim=(None, 5 * error.kl_bound))
    axes.legend(frameon=False, loc="upper left", fontsize="small")
    axes.spines[["top", "right"]].set_visible(False)


def draw(wells, solution):
    truth, figure = TrueLaw(wells), Figure(figsize=(9, 2.7), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[2.2, 1])
    left.suptitle("A plane through the 10-D density: solved (blue) and true (dotted)")
    for axes, t in zip(left.subplots(1, len(SHOWN_TIMES)), SHOWN_TIMES, strict=True):
        draw_density(axes, solution, truth, t, plane(wells))
    right.suptitle("KL divergence from the truth")
    draw_errors(right.subplots(), solution, truth)
    figure.savefig(PICTURE, dpi=150)


if __name__ == "__main__":
    wells = Wells(10)
    draw(wells, dw.solve(wells.problem()))
