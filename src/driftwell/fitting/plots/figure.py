"""Draws a fitted model over each of its data sets."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from driftwell.core.arrays import precise
from driftwell.core.threads import serial_blas
from driftwell.fitting.data.base import Data
from driftwell.fitting.data.exits import ExitTimes
from driftwell.fitting.data.series import TimeSeries
from driftwell.fitting.objective import Objectives
from driftwell.fitting.plots.exits import exit_section
from driftwell.fitting.plots.fitted_model import FittedModel
from driftwell.fitting.plots.series import series_section
from driftwell.fitting.plots.snapshots import snapshot_section
from driftwell.report.fit_plots import Section, sections_figure

MOST_DATA_SETS = 4


def fit_figure(objectives: Objectives, parameters: Mapping[str, Any], shown: bool) -> Figure:
    """Returns the figure. If it is `shown`, `pyplot.show` and notebooks display it."""
    model, sets = FittedModel(objectives.model, objectives.layout, parameters), objectives.data
    with precise(), serial_blas():
        sections = [_section(model, data) for data in sets[:MOST_DATA_SETS]]
    footnote = f"The first {len(sections)} of {len(sets)} data sets." * (len(sets) > len(sections))
    return sections_figure(sections, footnote, shown)


def _section(model: FittedModel, data: Data) -> Section:
    if isinstance(data, ExitTimes):
        return exit_section(model, data)
    if isinstance(data, TimeSeries):
        return series_section(model, data)
    return snapshot_section(model, data)
