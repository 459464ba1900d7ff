"""Adds to a model's exit times the trials that end at random."""

import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.data.base import NOTHING, Rows, Terms
from driftwell.fitting.data.exits import CENSORED
from driftwell.fitting.model.backends import backend_of

LARGEST_EXPONENT = 600


def with_lapses(own: Terms, rows: Rows, lapse: Array, latest: float, ways: np.integer) -> Terms:
    """Mixes in the trials that end at random, up to `latest` and by any of so many `ways`."""
    xp = namespace(own.log_likelihood)
    left = xp.where(rows.wall == CENSORED, latest - rows.time, 1 / xp.where(rows.wall < 0, 1, ways))
    random = lapse * left / latest
    top = backend_of(random).constant(xp.maximum(own.log_likelihood, xp.log(random)))
    share = (1 - lapse) * xp.exp(own.log_likelihood - top)
    total = share + random * xp.exp(xp.minimum(-top, LARGEST_EXPONENT))
    logs = xp.where((top > NOTHING) & (lapse >= 0) & (lapse < 1), top + xp.log(total), -np.inf)
    return Terms(logs, xp.minimum(own.doubt, 1) * share / total, own.trust)
