"""Builds the HTML report on a fit."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.figure import Figure

from driftwell.core.arrays import Floats
from driftwell.report.html import grid, image, listing, page, paragraphs, table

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
    fit: FitLike, figure: Figure | None, title: str, notes: Sequence[str], source: str
) -> str:
    """Returns the page. `title`, the data's `notes` and the `source` are shown as plain text."""
    labels = [label for label, *_ in fit.rows()]
    estimates = [(label, f"{value:.6g}", _error(error)) for label, value, error in fit.rows()]
    facts = {
        "Log likelihood": f"{fit.log_likelihood:.2f}",
        "AIC": f"{fit.aic:.2f}",
        "BIC": f"{fit.bic:.2f}",
        "Numerical error of the estimates": f"{fit.error.estimates:.1g} standard errors",
        "Numerical error of the log likelihood": f"{fit.error.log_likelihood:.1g}",
        "Method": fit.method,
        "Time of the fit": f"{fit.seconds:.1f} s",
    }
    correlations = [
        [label, *(f"{tie:z.2f}" if np.isfinite(tie) else "" for tie in ties)]
        for label, ties in zip(labels, fit.correlations, strict=True)
    ]
    body = f"""<p class="verdict {fit.status}">{VERDICTS[fit.status]}</p>
{grid(["Parameter", "Estimate", "Standard error"], estimates)}
<h2>The fit</h2>
{table(facts)}
{paragraphs(fit.remarks)}
{image(figure, "The fitted model over the data") if figure else ""}
<h2>Correlations of the estimates</h2>
{grid(["", *labels], correlations)}
<h2>Data</h2>
{listing("\n".join(notes))}
<h2>Problem</h2>
{listing(source)}"""
    return page(title, body)


def _error(error: float) -> str:
    return (
        "none: on a bound"
        if np.isnan(error)
        else "undetermined"
        if np.isinf(error)
        else f"{error:.3g}"
    )
