"""Says in plain words whether a result converged, and what its error means."""

import math

from driftwell.report import html
from driftwell.report.interface import ResultLike
from driftwell.report.numbers import rounded_up, short

CAUSES = {
    "stalled": "the solver stopped",
    "time_limit": "the time ran out",
    "interrupted": "the run was interrupted",
}


def probability_limit(divergence: float) -> float:
    """Pinsker's inequality: two laws give no event probabilities that differ by more than this."""
    return rounded_up(min(math.sqrt(divergence / 2), 1.0))


def verdict(status: str, figure: float, tol: float, of: str) -> str:
    """Compares with the tolerance the `figure` by which the status went, and calls it `of`."""
    goal = f"the tolerance of {short(tol)}"
    if status == "converged":
        text = f"Converged: {of} is within {goal}."
    elif figure > tol:
        text = f"Not converged: {CAUSES[status]}, and {of} is {short(figure)}, above {goal}."
    else:
        text = f"Not converged: {CAUSES[status]} before it could confirm the error below."
    return html.verdict(status, text)


def divergence_verdict(result: ResultLike) -> str:
    error = result.error
    of = "the estimated error" + " with its margin" * (error.figure > error.estimate)
    of = "the bound on the error" if error.figure == error.kl_bound else of
    return verdict(result.status, error.figure, result.tol, of) + html.paragraphs(result.doubts)


def divergence_account(result: ResultLike, when: str = " at the worst time") -> str:
    """Gives the estimate and any bound, each with the limit that it sets on a probability."""
    error = result.error
    rows = [("Estimate", short(error.estimate), _limit(error.estimate))]
    if error.estimate < error.figure != error.kl_bound:
        rows.append(("With its margin", short(error.figure), _limit(error.figure)))
    notes = [
        f"The error is the Kullback-Leibler divergence K from this result to the true law{when}. "
        "By Pinsker's inequality, no event's probability is then off by more than √(K/2). "
        "Where there is almost no mass, the density can still be far off."
    ]
    if error.kl_bound is None:
        notes.append("K is an estimate, not a bound: this equation and method have none.")
    else:
        rows.append(("Bound", short(rounded_up(error.kl_bound)), _limit(error.kl_bound)))
        notes.append("The bound is a confidence limit from sampled paths, not a proof.")
    if len(rows) > 1:
        used = "bound" if error.figure == error.kl_bound else "estimate with its margin"
        notes.append(f"The ± above go by the {used}.")
    header = "", "Error K", "Probabilities"
    return html.grid(header, rows) + html.note(" ".join(notes))


def _limit(divergence: float) -> str:
    return f"±\N{NO-BREAK SPACE}{short(probability_limit(divergence))}"
