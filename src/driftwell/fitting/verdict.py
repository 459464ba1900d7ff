"""The one place that decides a fit's status, and says what is wrong with it."""

from collections.abc import Iterator

import numpy as np

from driftwell.core.errors import Status
from driftwell.fitting.likelihood import LogLikelihood
from driftwell.fitting.objective import Objectives
from driftwell.fitting.result import Fit, FitStatus
from driftwell.fitting.search.accuracy import influences
from driftwell.fitting.search.estimation import Summit

# An observation is nearly impossible if it moves an estimate by this many standard errors, and its
# density is below that of most others by this, in nats.
OUTLYING_INFLUENCE, OUTLYING_FALL = 0.5, 12.0
MOST_NAMED = 3


def judged(
    objectives: Objectives,
    summit: Summit,
    is_flat: np.ndarray | None,
    ended_by: Status,
    tol: float,
    seconds: float,
) -> Fit:
    """`is_flat` is None if the run was cut short."""
    climb, information, layout = summit.climb, summit.climb.information, objectives.layout
    (vector, value), labels = summit.estimates(), np.array(layout.labels)
    is_held = ~information.is_free
    is_loose = information.is_lost | (False if is_flat is None else is_flat)
    errors = np.where(is_held, np.nan, np.where(is_loose, np.inf, information.errors))
    is_known = np.isfinite(errors)
    covariance = np.where(is_known & is_known[:, None], information.covariance, np.nan)
    np.fill_diagonal(covariance, errors**2)
    outliers = [objectives.describe(row) for row in _outliers(summit)]
    is_accurate = summit.accuracy.estimates <= tol
    status: FitStatus = (
        "undetermined" if is_loose.any() else "on_bound" if is_held.any() else "converged"
    )
    if is_flat is None or not (is_accurate and (climb.is_at_rest or is_loose.any())):
        status = ended_by

    def remarks() -> Iterator[str]:
        if is_flat is None:
            yield "The search was cut short."
        elif not is_accurate:
            yield (
                "The likelihood could not be computed well enough: its error may move an estimate "
                f"by {summit.accuracy.estimates:.2g} standard errors, against tol = {tol:g}."
            )
        elif status == "stalled":
            yield "The search did not end at a maximum: try another start."
        if is_loose.any():
            yield f"The data do not determine {_listed(labels[is_loose])}: fix one, or add data."
        for j in np.flatnonzero(is_held):
            where = (
                "where an observation becomes impossible" if climb.is_blocked[j] else "on a bound"
            )
            yield f"{labels[j]} ends {where}, at {vector[j]:.6g}, so it has no standard error."
        if outliers:
            yield (
                f"The model makes {_listed(outliers)} nearly impossible, and such an "
                "observation sways the estimates."
            )

    return Fit(
        parameters=layout.by_name(vector),
        standard_errors=layout.by_name(errors),
        labels=layout.labels,
        covariance=covariance,
        log_likelihood=value,
        observations=len(summit.finer.scores),
        status=status,
        error=summit.accuracy,
        undetermined=labels[is_loose].tolist(),
        on_bound=labels[is_held].tolist(),
        outliers=outliers,
        remarks=list(remarks()),
        method=str(objectives[summit.level][1]),
        seconds=seconds,
        likelihood=LogLikelihood.at_level(objectives, summit.level, vector),
    )


def _outliers(summit: Summit) -> np.ndarray:
    logs = summit.finer.terms.log_likelihood
    sway = np.abs(influences(summit.finer, summit.climb.information)).max(1)
    rows = np.flatnonzero((sway > OUTLYING_INFLUENCE) & (logs < np.median(logs) - OUTLYING_FALL))
    return rows[np.argsort(logs[rows])]


def _listed(names: np.ndarray | list[str]) -> str:
    shown = [*names[:MOST_NAMED], *[f"{len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
