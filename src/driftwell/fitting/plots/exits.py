"""Compares the times of exits with the density that the likelihood itself gives them."""

import time

import numpy as np
from numpy.typing import NDArray

from driftwell.core.arrays import Floats, generator, take
from driftwell.fitting.arguments import built
from driftwell.fitting.data.exits import ANY_WAY, CENSORED, ExitTimes
from driftwell.fitting.objective import Objective, Objectives
from driftwell.fitting.plots.fitted_model import FittedModel, coordinate_names
from driftwell.fitting.plots.panels import Indices, bin_edges, panels_of
from driftwell.report.fit_plots import Comparison, ExitSection
from driftwell.report.interface import wall_label

MOST_PANELS, TIMES = 6, 200
# The plot ends where this share of the trials have, so that a long tail cannot dwarf the bulk.
SHOWN_SHARE = 0.99
# Grids are refined until two agree to this share of the peak, or for about so many seconds.
AGREEMENT, SECONDS = 0.01, 2.0


def exit_section(model: FittedModel, data: ExitTimes) -> ExitSection:
    panels, remark = panels_of(model.conditions(data), len(data), MOST_PANELS)
    times, endings, walls = np.asarray(data.rows.time), data.rows.wall, _walls(model, data)
    end = np.quantile(times, SHOWN_SHARE)
    grid, deadline = np.linspace(0, end, TIMES + 1)[1:], time.perf_counter() + SECONDS
    stand_ins = np.concatenate([panel.stand_ins for panel in panels])
    found = np.empty((len(stand_ins), len(walls), TIMES))
    for places in model.split_by_words(data, stand_ins):
        found[places] = _densities(model, data, stand_ins[places], list(walls), grid, deadline)
    densities = iter(found)
    titles, comparisons = [], []
    for panel in panels:
        own, edges = panel.rows, bin_edges(0, end, len(panel.rows))
        mixed = np.sum([share * next(densities) for share in panel.shares], 0)
        masses = exit_masses(times[own], endings[own] == CENSORED) / (edges[1] - edges[0])
        bars = (
            np.histogram(times[own], edges, weights=masses * (endings[own] == w)) for w in walls
        )
        parts = zip(walls.values(), bars, mixed, strict=True)
        comparisons.append({n: Comparison(edges, bar[0], grid, line) for n, bar, line in parts})
        censored = (endings[own] == CENSORED).sum()
        count = f"{len(own):,} trials" + f", {censored:,} censored" * bool(censored)
        titles.append(f"{panel.title}\n{count}".strip())
    bars_are = "the data, corrected for censoring" if CENSORED in endings else "the data"
    heading = f"Exit times{remark}: bars are {bars_are}, and lines the model"
    return ExitSection(heading, titles, comparisons)


def exit_masses(times: Floats, is_censored: NDArray[np.bool_]) -> Floats:
    """Returns the probability that each exit stands for, which is 1/n if none is censored.

    These are the steps of the Aalen-Johansen estimate: a censored trial hands its share on to
    those that outlast it.
    """
    order, masses = np.lexsort((is_censored, times)), np.empty(len(times))
    hazards = ~is_censored[order] / np.arange(len(times), 0, -1)
    masses[order] = hazards * np.cumprod(np.r_[1, 1 - hazards[:-1]])
    return masses


def _walls(model: FittedModel, data: ExitTimes) -> dict[int, str]:
    """Names the ways out by their codes, with any absorbing wall that no trial took."""
    equation = built(model.function, model.parameters, data, 0)
    domain = equation.moving_walls.first_box if equation.moving_walls else equation.domain
    codes = np.union1d(np.flatnonzero(domain.absorbs.T), data.rows.wall[data.rows.wall >= 0])
    if ANY_WAY in data.rows.wall or not len(codes):
        return {ANY_WAY: "any way out"}
    names = coordinate_names(data, equation.dim)
    return {code: wall_label(names[code // 2], code % 2) for code in codes.tolist()}


def _densities(
    model: FittedModel,
    data: ExitTimes,
    rows: Indices,
    walls: list[int],
    grid: Floats,
    deadline: float,
) -> Floats:
    """Returns the density under each row's conditions, with shape (rows, walls, times)."""
    # Lapses are spread up to the last time, so that must be the data's own.
    times = np.r_[grid, data.rows.time.max()]
    row, wall, when = (each.ravel() for each in np.meshgrid(rows, walls, times, indexing="ij"))
    trials = ExitTimes(
        when,
        None if ANY_WAY in walls else wall,
        conditions=take(model.conditions(data), row),
        delay=data.settings["delay"],
        lapse=data.settings["lapse"],
    )
    objectives = Objectives(model, [trials], model.layout, model.vector, generator(0))
    # All grids for exits have one pilot, which costs more than they do.
    survey = objectives[0][0].survey(model.vector)

    def by(objective: Objective) -> Floats:
        logs = objective.terms(model.vector, survey).log_likelihood
        return np.exp(logs).reshape(len(rows), len(walls), -1)[:, :, :-1]

    fine = by(objectives[0][0])
    for level in range(len(objectives)):
        coarse, fine = fine, by(objectives[level][1])
        if np.abs(fine - coarse).max() <= AGREEMENT * fine.max() or time.perf_counter() > deadline:
            break
    return fine
