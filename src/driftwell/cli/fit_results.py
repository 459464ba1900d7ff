"""Runs `driftwell fit`, and writes its results."""

import csv
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from driftwell.cli.observations.reading import TableOptions, read_observations
from driftwell.cli.output_files import OutputFiles
from driftwell.cli.problems.file_model import FileModel
from driftwell.cli.problems.problem_file import Job
from driftwell.cli.problems.statement import parameter_lines
from driftwell.cli.results import write_page
from driftwell.core.errors import SolveError
from driftwell.equations.drift_diffusion import require_sde
from driftwell.fitting.fit import fit
from driftwell.fitting.result import Fit
from driftwell.report.problem import Problem

FIT_FILES, RECORD = ("fit-estimates.csv", "fit.html"), ".fit.outputs"


class FitOptions(NamedTuple):
    """The options that say what to fit and how well. `free` and `bounds` are as they were typed."""

    free: Sequence[str]
    bounds: Sequence[str]
    tol: float | None
    max_time: float | None
    seed: int
    progress: bool


def fit_into(
    folder: Path, job: Job, table: Path, reading: TableOptions, options: FitOptions, force: bool
) -> str:
    """Returns what to print."""
    outputs, model = OutputFiles(folder, RECORD, force), job.model
    outputs.check(FIT_FILES)
    require_sde(job.equation, "a fit")
    free = _free_parameters(model, options.free)
    bounds = _bounds(model, free, options.bounds)
    data, notes = read_observations(table, model, free, reading)
    start = {name: model.scope.parameters[name] for name in free}
    *_, tol, max_time, seed, progress = options
    result = fit(model, start, data, bounds, seed, progress, tol=tol, max_time=max_time)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    unfixed = dict.fromkeys(data.conditions, "is a column of the data") | dict.fromkeys(
        free, "is fitted"
    )
    problem = job.problem.restated(Parameters=parameter_lines(model.scope, unfixed), Time=[])
    writers = partial(_write_estimates, result), partial(write_page, _page(result, problem, notes))
    outputs.write(dict(zip(FIT_FILES, writers, strict=True)))
    return "\n".join([*notes, result.summary(), f"report: {folder / FIT_FILES[-1]}"])


def _free_parameters(model: FileModel, options: Sequence[str]) -> list[str]:
    typed = re.findall(r"[^\s,]+", ",".join(options))
    free = [model.scope.parameter_name("--free", name) for name in typed] if options else model.free
    if not free:
        raise ValueError("name the parameters to fit, as --free a,b or under [fit] in the file")
    return list(dict.fromkeys(free))


def _bounds(
    model: FileModel, free: Sequence[str], options: Sequence[str]
) -> dict[str, tuple[float, float]]:
    bounds = {name: pair for name, pair in model.bounds.items() if name in free}
    for option in options:
        if not (parts := re.fullmatch(r"([^=]+)=([^:]*):([^:]*)", option)):
            raise ValueError(f"--bound takes NAME=LOW:HIGH, such as rate=0:, found {option!r}")
        name, low, high = (part.strip() for part in parts.groups())
        if model.scope.parameter_name("--bound", name) not in free:
            raise ValueError(f"--bound names {name!r}, which is not free")
        bounds[name] = model.interval(f"--bound {name}", [low or "-inf", high or "inf"])
    return bounds


def _write_estimates(result: Fit, path: Path) -> None:
    # Labels are identifiers, so none can start a spreadsheet formula.
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        correlations = (f"correlation_{label}" for label in result.labels)
        writer.writerow(["parameter", "estimate", "standard_error", *correlations])
        for (label, *numbers), ties in zip(result.rows(), result.correlations, strict=True):
            writer.writerow([label, *(f"{number:.12g}" for number in (*numbers, *ties))])


def _page(result: Fit, problem: Problem, notes: list[str]) -> str:
    from driftwell.fitting.plots import fit_figure  # Matplotlib is slow to import
    from driftwell.report.fit_page import render_fit_page

    # The estimates stand without the picture, so that may fail.
    try:
        figure = fit_figure(result.likelihood.objectives, result.parameters, shown=False)
    except (ValueError, SolveError) as error:
        figure, notes = None, [*notes, f"the fit could not be drawn: {error}"]
    return render_fit_page(result, figure, notes, problem)
