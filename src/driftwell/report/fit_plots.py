"""Draws a fitted model over its data, with one section of the figure for each data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from scipy import special

from driftwell.core.arrays import Floats
from driftwell.report.drawing import COLOURS, new_figure

DATA_COLOUR, MODEL_COLOUR = COLOURS[:2]
WALL_COLOURS = (*COLOURS, "crimson", "purple", "0.4")
WIDTH, ROW_HEIGHT, HEADING_HEIGHT = 10, 2.3, 0.6
PANELS_ACROSS, RANK_BINS = 3, 10


class Comparison(NamedTuple):
    """A histogram of the data between `edges`, and the model's `density` at the points `x`."""

    edges: Floats
    heights: Floats
    x: Floats
    density: Floats

    def draw(self, axes: Axes, bars: str, line: str, labels: tuple[str, str]) -> None:
        axes.stairs(self.heights, self.edges, fill=True, color=bars, alpha=0.35, label=labels[0])
        axes.plot(self.x, self.density, color=line, label=labels[1])
        axes.set_xlim(self.edges[0], self.edges[-1])


@dataclass(frozen=True)
class ExitSection:
    """A panel for each of the `titles`, with a comparison for each wall by name."""

    heading: str
    titles: Sequence[str]
    walls: Sequence[Mapping[str, Comparison]]

    @property
    def rows(self) -> float:
        return 1.25 * -(-len(self.titles) // PANELS_ACROSS)

    def draw(self, figure: SubFigure) -> None:
        across = 2 if len(self.titles) == 4 else min(PANELS_ACROSS, len(self.titles))
        for place, (title, walls) in enumerate(zip(self.titles, self.walls, strict=True)):
            axes = figure.add_subplot(-(-len(self.titles) // across), across, place + 1)
            for (name, comparison), colour in zip(walls.items(), WALL_COLOURS, strict=False):
                comparison.draw(axes, colour, colour, ("", name))
            axes.set(title=title, xlabel="time", ylim=(0, None))
            axes.set_ylabel("density" * (place % across == 0))
            if place == 0:
                axes.legend(loc="upper right")


@dataclass(frozen=True)
class SnapshotSection:
    """A column for each of the `titles`, with a comparison for each coordinate by name."""

    heading: str
    titles: Sequence[str]
    coordinates: Sequence[Mapping[str, Comparison]]

    @property
    def rows(self) -> float:
        return 0.25 + 0.85 * len(self.coordinates[0])

    def draw(self, figure: SubFigure) -> None:
        panels = figure.subplots(len(self.coordinates[0]), len(self.titles), squeeze=False)
        for column, title, own in zip(panels.T, self.titles, self.coordinates, strict=True):
            column[0].set_title(title)
            for axes, (name, comparison) in zip(column, own.items(), strict=True):
                comparison.draw(axes, DATA_COLOUR, MODEL_COLOUR, ("data", "model"))
                axes.set(xlabel=name, ylim=(0, None))
        for axes in panels[:, 0]:
            axes.set_ylabel("density")
        panels[0, 0].legend()


@dataclass(frozen=True)
class SeriesSection:
    """A stretch of the data against the model's predictions, and the ranks of many steps.

    Attributes:
        times, values: the stretch, with shapes (n,) and (n, d).
        band: the 5% and 95% points of each prediction, with shape (2, n, d).
        ranks: the share of its prediction that lies below each observation, with shape (m, d).
    """

    heading: str
    names: Sequence[str]
    time_label: str
    times: Floats
    values: Floats
    band: Floats
    ranks: Floats

    @property
    def rows(self) -> float:
        return 0.25 + 0.85 * len(self.names)

    def draw(self, figure: SubFigure) -> None:
        panels = figure.subplots(len(self.names), 2, squeeze=False, width_ratios=(3, 1))
        for k, (name, (history, ranks)) in enumerate(zip(self.names, panels, strict=True)):
            band = {"color": MODEL_COLOUR, "alpha": 0.25, "linewidth": 2.5}
            history.vlines(self.times, *self.band[:, :, k], label="90% prediction", **band)
            history.plot(self.times, self.values[:, k], ".", ms=4, color=DATA_COLOUR, label="data")
            history.set_ylabel(name)
            _draw_ranks(ranks, self.ranks[:, k])
        panels[0, 0].set_title("each observation, predicted from the one before")
        panels[0, 1].set_title("flat if the model holds")
        panels[-1, 0].set_xlabel(self.time_label)
        panels[-1, 1].set_xlabel("rank within the prediction")
        panels[0, 0].legend(ncols=2)


def _draw_ranks(axes: Axes, ranks: Floats) -> None:
    """The grey band holds nineteen bars in twenty, if the ranks are uniform."""
    counts, edges = np.histogram(ranks, RANK_BINS, (0, 1))
    axes.axhspan(
        *np.ceil(special.bdtrik([0.025, 0.975], counts.sum(), 1 / RANK_BINS)), color="0.88"
    )
    axes.stairs(counts, edges, color=DATA_COLOUR, linewidth=1.5)
    axes.set(xlim=(0, 1), ylim=(0, None), ylabel="steps")


Section = ExitSection | SnapshotSection | SeriesSection


def sections_figure(sections: Sequence[Section], footnote: str, shown: bool) -> Figure:
    heights = [HEADING_HEIGHT + ROW_HEIGHT * section.rows for section in sections]
    # Users' names may hold a dollar sign, which must not start a formula.
    with rc_context(
        {"text.parse_math": False, "axes.titlesize": "medium", "legend.fontsize": "small"}
    ):
        figure = new_figure((WIDTH, sum(heights)), shown)
        parts = figure.subfigures(len(sections), squeeze=False, height_ratios=heights)[:, 0]
        for section, part in zip(sections, parts, strict=True):
            part.suptitle(section.heading, fontsize="medium", fontweight="bold")
            section.draw(part)
        if footnote:
            figure.supxlabel(footnote, fontsize="medium")
    return figure
