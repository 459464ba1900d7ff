"""Tabulates a law's means and spreads, and what has become of its mass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.report import html
from driftwell.report.accuracy import probability_limit
from driftwell.report.interface import SolutionLike, wall_label
from driftwell.report.numbers import rounded_up, short, with_error

# More rows than these would push the error off the first screen.
MOST_ROWS = 8


class Moments(NamedTuple):
    """Each array has shape (2, d): a value for each variable, and its 95% error bar.

    `resultant` is the length of the mean of exp(2 pi i x / period), and `direction` the x that this
    mean points to. They mean something only where the variable `wraps`.
    """

    mean: Floats
    spread: Floats
    resultant: Floats
    direction: Floats
    wraps: Sequence[bool]


def moments_table(names: Sequence[str], moments: Moments) -> str:
    header = "", "Mean", "Standard deviation"
    rows = [
        (name, with_error(*mean), with_error(*spread))
        for name, mean, spread in zip(names, moments.mean.T, moments.spread.T, strict=True)
    ]
    table = html.grid(header, rows[:MOST_ROWS])
    if others := rows[MOST_ROWS:]:
        table += html.folded(f"{len(others)} more", html.grid(header, others))
    notes = ["Each ± is a 95% interval, for the solver's error and that of the averaging."]
    periodic = [k for k, wraps in enumerate(moments.wraps) if wraps][:MOST_ROWS]
    notes += [_on_circle(names[k], moments, k) for k in periodic]
    return table + html.note(" ".join(notes))


def _on_circle(name: str, moments: Moments, k: int) -> str:
    length, error = moments.resultant[:, k]
    lead = f"{name} is periodic, so its row depends on where the circle is cut."
    if length <= error:
        return f"{lead} It has no mean direction."
    return (
        f"{lead} Its circular mean is {with_error(*moments.direction[:, k])}, "
        f"and its mean resultant length is {with_error(length, error)}."
    )


def fates_table(solution: SolutionLike) -> str:
    """Splits the whole mass into what is left at t1, what each wall took, and what was killed."""
    end = np.array([solution.t1])
    (left,), (exited,) = solution.survival(end), solution.exited(end)
    fates = {"Mass that is left": left}
    for k, side in np.argwhere(exited > 0).tolist():
        fates[f"Absorbed at the {wall_label(solution.names[k], side)}"] = exited[k, side]
    if solution.problem and solution.problem.killing:
        fates["Killed"] = max(1 - math.fsum(fates.values()), 0)
    limit = probability_limit(solution.error.figure)
    if math.fsum(fates.values()) > 1 + limit:
        # A negative killing rate has made mass, which Pinsker's limit does not cover.
        return html.table(
            {fate: short(mass, 4) for fate, mass in fates.items() if fate != "Killed"}
        )
    return html.table({fate: probability(share, limit) for fate, share in fates.items()})


def probability(value: float, error: float) -> str:
    """A probability that its error could hide gets a ceiling in place of an error bar."""
    if value > error:
        return with_error(value, error)
    return f"{short(value)} (at most {short(rounded_up(value + error))})"
