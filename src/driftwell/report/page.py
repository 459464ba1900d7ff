"""Builds the HTML report on a solution."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.report.exits import exits_figure
from driftwell.report.html import image, listing, page, table
from driftwell.report.interface import ErrorLike, SolutionLike
from driftwell.report.plots import error_figure, marginals_figure

VERDICTS = {
    "converged": "Converged: the error is within the tolerance.",
    "stalled": "Short of the tolerance: the solver stopped before the error was within it.",
    "time_limit": "Short of the tolerance: the time ran out.",
    "interrupted": "Short of the tolerance: the run was interrupted.",
}


def render_page(solution: SolutionLike, title: str, facts: dict[str, str], source: str) -> str:
    """Returns the page. `title`, `facts` and the problem's `source` are shown as plain text."""
    (mean,), (cov,) = solution.moments(np.array([solution.t1]))
    exits = ""
    if solution.loses_mass:
        picture = image(exits_figure(solution, shown=False), "The exit time's density at each wall")
        exits = f"<h2>Exits</h2>{picture}<p>What follows is of the mass that is left.</p>"
    remark = "" if len(mean) <= 6 else f"<p>The first six of {len(mean)} variables.</p>"
    body = f"""{verdict(solution.status)}
{table(error_rows(solution.error, solution.tol) | facts)}
{exits}
<h2>Marginals over time</h2>
{remark}{image(marginals_figure(solution, None, shown=False), "Each variable's density over time")}
<h2>At t = {solution.t1:.6g}</h2>
{table(moment_rows(solution.names, mean, cov))}
<h2>Error</h2>
<p>The KL divergence from this solution to the true law, up to each time.</p>
{image(error_figure(solution, shown=False), "The error over time")}
<h2>Problem</h2>
{listing(source)}"""
    return page(title, body)


def verdict(status: str) -> str:
    return f'<p class="verdict {status}">{VERDICTS[status]}</p>'


def error_rows(error: ErrorLike, tol: float) -> dict[str, str]:
    bound = (
        "none for this equation and method" if error.kl_bound is None else f"{error.kl_bound:.2g}"
    )
    return {
        "Bound on the KL divergence": bound,
        "Estimated error": f"{error.estimate:.2g}",
        "Tolerance": f"{tol:.2g}",
    }


def moment_rows(names: tuple[str, ...], mean: Floats, cov: Floats) -> dict[str, str]:
    spread = np.sqrt(np.diag(cov))
    # A mean is shown to a thousandth of its standard deviation.
    digits = (3 - np.floor(np.log10(spread))).astype(int)
    return {
        name: f"mean {round(m, k) + 0.0:.12g}, standard deviation {sd:.4g}"
        for name, m, sd, k in zip(names, mean, spread, digits, strict=True)
    }
