"""Compares each coordinate of some snapshots with a simulation of the model."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import Data
from driftwell.fitting.plots.fitted_model import FittedModel, coordinate_names, coordinates_remark
from driftwell.fitting.plots.forecasts import forecast, require_complete, wrapped_near
from driftwell.fitting.plots.panels import bin_edges, panels_of
from driftwell.report.drawing import visible_range
from driftwell.report.fit_plots import Comparison, SnapshotSection

MOST_PANELS, STEPS = 4, 64
# So many coordinates of paths take about a second to simulate.
WORK, FEWEST_PATHS, MOST_PATHS = 150_000, 256, 30_000
# A path that feels others costs about as much as so many that do not.
INTERACTION_COST = 5


def snapshot_section(model: FittedModel, data: Data) -> SnapshotSection:
    times, x = np.asarray(data.rows.time), data.rows.x
    # The time sorts the rows as a condition does, and must not replace one of its name.
    conditions = {name + " " * (name == "t"): v for name, v in model.conditions(data).items()}
    panels, remark = panels_of({"t": times} | conditions, len(data), MOST_PANELS)
    stand_ins, dim = np.concatenate([panel.stand_ins for panel in panels]), x.shape[1]
    draws = {}
    for place, sde in model.equations(data, stand_ins):
        cost = len(stand_ins) * dim * (INTERACTION_COST if sde.interacts else 1)
        paths, row = int(np.clip(WORK // cost, FEWEST_PATHS, MOST_PATHS)), stand_ins[place]
        found = forecast(sde, None, np.r_[0, times[row]], np.int64(3 * place), STEPS, paths)
        middle = np.where(sde.walls.wraps, sde.walls.bounds, 0).mean(0)
        draws[row] = wrapped_near(sde, require_complete(np.asarray(found)), middle)
    x, columns = wrapped_near(sde, x, middle), []
    for panel in panels:
        simulated = np.concatenate([draws[row] for row in panel.stand_ins])
        sizes = [len(draws[row]) for row in panel.stand_ins]
        weights = np.repeat(panel.shares / sizes, sizes)
        names = enumerate(coordinate_names(data, dim))
        columns.append({n: _compared(x[panel.rows, k], simulated[:, k], weights) for k, n in names})
    titles = [f"{panel.title}\n{len(panel.rows):,} samples" for panel in panels]
    return SnapshotSection(f"Snapshots{remark}{coordinates_remark(dim)}", titles, columns)


def _compared(observed: Floats, simulated: Floats, weights: Floats) -> Comparison:
    """Counts both in the same bins, which end where the values do, as at a wall."""
    ranges = [np.clip(visible_range(x), x.min(), x.max()) for x in (observed, simulated)]
    low, high = np.min(ranges), np.max(ranges)
    margin = 0 if high > low else abs(low) / 10 or 1
    edges = bin_edges(low - margin, high + margin, len(observed))
    heights = np.histogram(observed, edges)[0] / len(observed) / np.diff(edges)
    density = np.histogram(simulated, edges, weights=weights)[0] / np.diff(edges)
    return Comparison(edges, heights, (edges[1:] + edges[:-1]) / 2, density)
