"""Compares the steps of a series with the model's predictions, each from the observation before."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import labels_of
from driftwell.fitting.data.series import TimeSeries
from driftwell.fitting.plots.fitted_model import FittedModel, coordinate_names, coordinates_remark
from driftwell.fitting.plots.forecasts import forecast, wrapped_near
from driftwell.fitting.plots.panels import Indices, evenly
from driftwell.report.fit_plots import SeriesSection

# The first steps are drawn, and steps from all over the data are ranked.
DRAWN_STEPS, RANKED_STEPS = 120, 600
# With 199 paths an observation has one of 200 ranks, which fill ten bins evenly.
PATHS, STEPS = 199, 20
MOST_WORD_COMBINATIONS = 8
BAND = 0.05, 0.95


def series_section(model: FittedModel, data: TimeSeries) -> SeriesSection:
    rows, dim = _usable_rows(model, data), data.rows.x.shape[1]
    drawn, ranked = rows[:DRAWN_STEPS], evenly(rows, RANKED_STEPS)
    chosen = np.union1d(drawn, ranked)
    draws = _predictions(model, data, chosen)
    band = np.quantile(draws[np.searchsorted(chosen, drawn)], BAND, axis=1)
    own = draws[np.searchsorted(chosen, ranked)]
    ranks = ((own < data.rows.x[ranked, None]).sum(1) + 0.5) / (PATHS + 1)
    is_complete = np.isfinite(own).all((1, 2))
    paths = len(np.unique(data.path_of_row[drawn]))
    heading = f"Series of {len(data):,} steps{coordinates_remark(dim)}"
    if min(len(drawn), int(is_complete.sum())) < len(data):
        heading += f": {len(drawn):,} are drawn, and {is_complete.sum():,} are ranked"
    # Paths that share their times would be drawn over each other.
    times = np.asarray(data.rows.time[drawn]) if paths == 1 else np.arange(1.0, len(drawn) + 1)
    label = "t" if paths == 1 else f"step, through {paths} paths in turn"
    names = coordinate_names(data, dim)
    return SeriesSection(heading, names, label, times, data.rows.x[drawn], band, ranks[is_complete])


def _usable_rows(model: FittedModel, data: TimeSeries) -> Indices:
    """Keeps to the first few combinations of text conditions, since each needs its own trace."""
    labels = labels_of(model.words(data).values(), len(data))
    firsts = np.sort(np.unique(labels, return_index=True)[1])[:MOST_WORD_COMBINATIONS]
    return np.flatnonzero(np.isin(labels, labels[firsts]))


def _predictions(model: FittedModel, data: TimeSeries, rows: Indices) -> Floats:
    """Returns draws (rows, PATHS, d). On a circle, they lie on the turn of the observation."""
    draws = np.empty((len(rows), PATHS, data.rows.x.shape[1]))
    for place, sde in model.equations(data, rows):
        row = rows[place]
        span = np.r_[data.rows.previous_time[row], data.rows.time[row]]
        origin, observed = data.rows.previous_x[row], data.rows.x[row]
        found = np.asarray(forecast(sde, origin, span, np.int64(3 * place), STEPS, PATHS))
        centre = np.median(found, 0)
        turns = observed - wrapped_near(sde, observed, centre)
        draws[place] = wrapped_near(sde, found, centre) + turns
    return draws
