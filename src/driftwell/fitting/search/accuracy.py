"""Measures how far a method's own error moves the estimates, against a finer method."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.search.climb import Climb
from driftwell.fitting.search.curvature import STEP, Information
from driftwell.fitting.search.scores import Linearisation

AGREEMENT = 0.1


class Accuracy(NamedTuple):
    """The error of the estimates, in standard errors, and that of the log likelihood."""

    estimates: float
    log_likelihood: float


def influences(here: Linearisation, information: Information) -> Floats:
    """Returns how many standard errors each observation moves each estimate, with shape (n, p)."""
    return information.in_errors(here.scores @ information.covariance)


def accuracy_of(coarse: Linearisation, fine: Linearisation, information: Information) -> Accuracy:
    """It is the coarse method's error, and so more than the fine one's.

    A term that rests on a stand-in lies in a tail, and counts as the most influential one.
    """
    own = influences(fine, information)
    shifts, doubt = own - influences(coarse, information), fine.terms.doubt[:, None]
    changes = fine.terms.log_likelihood - coarse.terms.log_likelihood
    return Accuracy(
        float((_size(shifts) + np.linalg.norm(doubt) * np.abs(own).max(0)).max()),
        float(_size(changes) + doubt.sum()),
    )


def curvature_mismatch(coarse: Climb, fine: Climb) -> float:
    """Returns by what share the finer method's standard errors differ, along each principal move.

    It takes no evaluation where the scores' outer product already bears the curvature out.
    """
    here, mismatch = fine.here, 0.0
    for move in coarse.information.moves.T:
        vector = here.vector + STEP * move
        is_inside = ((fine.bounds[0] <= vector) & (vector <= fine.bounds[1])).all()
        if is_inside and abs(np.linalg.norm(here.scores @ move) - 1) > AGREEMENT:
            ahead = [each.here.value + STEP * each.here.gradient @ move for each in (coarse, fine)]
            falls = np.subtract(ahead, [coarse.value(vector), fine.value(vector)])
            mismatch = np.fmax(mismatch, abs(falls[1] - falls[0]) / STEP**2)
    return mismatch


def _size(errors: Floats) -> Floats:
    """Independent errors add up to about their norm by chance, so only more than that is a bias."""
    chance = np.linalg.norm(errors, axis=0)
    return np.maximum(chance, np.abs(errors.sum(0)) - chance)
