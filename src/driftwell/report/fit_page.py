"""Builds the HTML report on a fit."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.figure import Figure

from driftwell.core.arrays import Floats
from driftwell.report import html
from driftwell.report.numbers import short, with_error
from driftwell.report.problem import Problem
from driftwell.report.problem_page import problem_page

VERDICTS = {
    "converged": "Converged: the likelihood is at a maximum that fixes every free parameter.",
    "undetermined": "Undetermined: the data do not fix every free parameter.",
    "on_bound": "On a bound: an estimate ends at the edge of what is allowed.",
    "stalled": "Not converged: the estimates may be wrong by more than their errors say.",
    "time_limit": "Not converged: the time ran out.",
    "interrupted": "Not converged: the run was interrupted.",
}


class FitLike(Protocol):
    """What the page reads of a `Fit`."""

    @property
    def status(self) -> str: ...
    @property
    def method(self) -> str: ...
    @property
    def remarks(self) -> list[str]: ...
    @property
    def log_likelihood(self) -> float: ...
    @property
    def aic(self) -> float: ...
    @property
    def bic(self) -> float: ...
    @property
    def seconds(self) -> float: ...
    @property
    def error(self) -> Any: ...
    @property
    def correlations(self) -> Floats: ...
    def rows(self) -> list[tuple[str, float, float]]: ...


def render_fit_page(
    fit: FitLike, figure: Figure | None, notes: Sequence[str], problem: Problem
) -> str:
    """Returns the page. The data's `notes` are shown as plain text."""
    labels = [label for label, *_ in fit.rows()]
    estimates = [(label, _estimate(value, error)) for label, value, error in fit.rows()]
    account = (
        "The standard errors come from the likelihood's curvature, and hold if the model does."
    )
    if any(fit.error):
        account += (
            f" Numerical error moves the estimates by about {short(fit.error.estimates, 1)} "
            f"standard errors, and the log likelihood by {short(fit.error.log_likelihood, 1)}. "
            "Those two figures are estimates, not bounds."
        )
    else:
        account += " No numerical error was found in the likelihood."
    scores = {"Log likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic}
    answer = [
        html.verdict(fit.status, VERDICTS[fit.status]),
        html.paragraphs(fit.remarks),
        "<h2>The most likely parameters</h2>",
        html.grid(["", "Estimate ± standard error"], estimates),
        html.note(account),
        html.table({name: f"{score:.2f}" for name, score in scores.items()}),
    ]
    correlations = [
        [label, *(f"{tie:z.2f}" if np.isfinite(tie) else "" for tie in ties)]
        for label, ties in zip(labels, fit.correlations, strict=True)
    ]
    sections = []
    if figure:
        title = "The fitted model over the data"
        sections.append(html.section(title, html.scrolling(html.image(figure, title))))
    if len(labels) > 1:
        table = html.grid(["", *labels], correlations)
        sections.append(html.section("Correlations of the estimates", table))
    run = f"The fit took {fit.seconds:.1f} s. Its method: {fit.method}."
    sections.append(
        html.section("The data and the run", html.listing("\n".join(notes)), html.note(run))
    )
    return problem_page(problem, answer, sections)


def _estimate(value: float, error: float) -> str:
    if np.isfinite(error):
        return with_error(value, error)
    return f"{short(value, 6)}, {'on a bound' if np.isnan(error) else 'undetermined'}"
