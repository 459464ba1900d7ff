"""Joins a grid's densities to a stand-in, in tails where the grid's own are mere noise."""

import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.data.base import Terms
from driftwell.fitting.model.backends import backend_of

# Against a crude stand-in, a density counts from so many times its error, and in full from so many.
ABOVE_NOISE = 2.0, 10.0


def trust(values: Array, errors: Array, ratios: tuple[float, float]) -> Array:
    """Rises smoothly from 0 to 1 as values / errors passes between the two `ratios`."""
    backend, xp = backend_of(values), namespace(values)
    ratio = xp.nan_to_num(backend.constant(values / errors), nan=0.0)
    share = xp.log(xp.clip(ratio, *ratios) / ratios[0]) / np.log(ratios[1] / ratios[0])
    return xp.where(ratio >= ratios[1], 1, share**2 * (3 - 2 * share))


def blended(values: Array, shares: Array, log_stand_in: Array) -> Array:
    xp = namespace(values)
    own = xp.log(xp.where(shares > 0, values, 1))
    return shares * own + (1 - shares) * xp.where(shares < 1, log_stand_in, 0)


def with_crude_tail(values: Array, errors: Array, log_stand_in: Array) -> Terms:
    """A density that is lost in the noise is small, so the stand-in may not rise above that."""
    backend, shares = backend_of(values), trust(values, errors, ABOVE_NOISE)
    ceiling = backend.xp.log(ABOVE_NOISE[1] * backend.constant(errors))
    return Terms(blended(values, shares, backend.xp.minimum(log_stand_in, ceiling)), 1 - shares)
