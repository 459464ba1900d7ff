"""Runs `driftwell steady` and `driftwell passage`, and writes their results."""

import math
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from driftwell.cli.output_files import OutputFiles
from driftwell.cli.problems.problem_file import Job
from driftwell.cli.results import exit_columns, write_page, write_table
from driftwell.core.errors import AccuracyWarning, SolveError
from driftwell.solution.law import Law
from driftwell.solution.passage import Passage
from driftwell.solution.solution import Solution
from driftwell.solving.passage import first_passage, relaxation_rates
from driftwell.solving.solve import solve
from driftwell.solving.stationary import stationary

STEADY_FILES = ("steady.safetensors", "steady-samples.csv", "steady.html")
PASSAGE_FILES = ("passage.safetensors", "passage-times.csv", "passage.html")
# Exit times are followed for this many standard deviations past their mean, for so many seconds.
SPREADS, DENSITY_SECONDS = 7.0, 30.0
TIMES = 501


def steady_into(folder: Path, job: Job, force: bool, rates: int, **options: Any) -> str:
    """Returns what to print."""
    # These import Matplotlib, which is slow.
    from driftwell.cli.law_survey import moments_with_errors, slice_of
    from driftwell.report.steady_page import render_steady_page

    outputs, settings = OutputFiles(folder, STEADY_FILES[0], force), _settings(job, options)
    outputs.check(STEADY_FILES)
    limits = {key: settings[key] for key in ("tol", "max_time") if key in settings}
    slowest = relaxation_rates(job.equation, rates, **limits) if rates else []
    law = stationary(job.equation, names=job.names, **settings)
    figures = _production(law) | {f"rate {k}": _rate(r) for k, r in enumerate(slowest, 1)}
    columns = dict(zip(law.names, law.sample(job.samples).T, strict=True))
    # With an interaction there may be several steady laws, of which the start picks one.
    problem = job.problem.restated(Time=[], **({} if job.equation.interacts else {"Start": []}))
    points = slice_of(law)
    page = render_steady_page(law, moments_with_errors(law, points), points, figures, problem)
    writers = law.save, partial(write_table, columns), partial(write_page, page)
    outputs.write(dict(zip(STEADY_FILES, writers, strict=True)))
    return _printed(law.summary(), figures, folder / STEADY_FILES[-1])


def passage_into(folder: Path, job: Job, force: bool, **options: Any) -> str:
    """Returns what to print. An equation that has no backward form is followed up to its t1."""
    from driftwell.report.steady_page import render_followed_passage_page, render_passage_page

    outputs, settings = OutputFiles(folder, PASSAGE_FILES[0], force), _settings(job, options)
    outputs.check(PASSAGE_FILES)
    equation, result = job.equation, None
    settings["names"] = job.names
    if equation.loses_mass and (
        equation.depends_on_time or equation.moving_walls or equation.interacts
    ):
        if not job.states_t1:
            raise ValueError("the key 't1' is missing: this equation has to be followed in time")
        solution: Solution | None = (result := solve(equation, **settings))
        passage = _until_t1(result)
    else:
        limits = {key: settings[key] for key in ("tol", "max_time") if key in settings}
        passage, solution = first_passage(equation, names=job.names, **limits), None
        horizon = passage.mean_time + SPREADS * math.sqrt(passage.variance)
        if math.isfinite(horizon) or job.states_t1:
            longer = equation.restated(t1=horizon) if math.isfinite(horizon) else equation
            # The figures stand without the densities, so those may fail.
            settings.setdefault("max_time", DENSITY_SECONDS)
            with suppress(SolveError):
                solution = solve(longer, **settings)
    values = passage.figures()
    if result:
        values = {_by_t1(name, result.t1): value for name, value in values.items()}
        page = render_followed_passage_page(values, result, job.problem)
    else:
        page = render_passage_page(passage, solution, job.problem.restated(Time=[]))
    figures = {name: f"{value:.7g}" for name, value in values.items()}
    times = np.linspace(0, solution.t1, TIMES) if solution else np.empty(0)
    columns = {"t": times} | (exit_columns(solution, times) if solution else {})
    summary = (result or passage).summary().splitlines()[0]
    writers = (result or passage).save, partial(write_table, columns), partial(write_page, page)
    outputs.write(dict(zip(PASSAGE_FILES, writers, strict=True)))
    return _printed(summary, figures, folder / PASSAGE_FILES[-1])


def _settings(job: Job, options: dict[str, Any]) -> dict[str, Any]:
    if "max_steps" in job.settings:
        raise ValueError("solver.max_steps is for driftwell solve: use solver.max_time")
    return job.settings | options


def _rate(rate: complex) -> str:
    return f"{rate.real:.7g}" + (f"{rate.imag:+.7g}j" if rate.imag else "")


def _production(law: Law) -> dict[str, str]:
    """It has no meaning if the noise misses a coordinate."""
    with suppress(ValueError), warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        value, error = law.entropy_production(error_bar=True)
        is_none = abs(value) <= error and law.is_at_rest()
        return {"entropy production": "0" if is_none else f"{value:.6g} ± {error:.1g}"}
    return {}


def _until_t1(solution: Solution) -> Passage:
    """Gives the moments of the time among the paths that have ended by t1."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    edges = np.r_[0, solution.error.times]
    halves = np.diff(edges)[:, None] / 2
    times, weights = (edges[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()
    left = solution.survival(solution.t1)
    later = (solution.survival(times) - left) / max(1 - left, 1e-300)
    mean, exited = weights @ later, solution.exited(solution.t1)
    error = solution.error.estimate
    killed = (1 - left - exited.sum()) * bool(solution.problem and solution.problem.killing)
    figures = mean, max(2 * (weights * times) @ later - mean**2, 0), exited, killed, error
    return Passage(*figures, solution.status, solution.tol, solution.seconds, solution.names)


def _by_t1(name: str, t1: float) -> str:
    if name == "P(never)":
        return f"P(no exit by t = {t1:g})"
    return name if name.startswith("P(") else f"{name}, among exits by t = {t1:g}"


def _printed(summary: str, figures: dict[str, str], report: Path) -> str:
    return "\n".join(
        [summary, *(f"{k} = {text}" for k, text in figures.items()), f"report: {report}"]
    )
