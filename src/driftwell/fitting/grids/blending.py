"""Joins a grid's densities to a stand-in, in tails where the grid's own are mere noise."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.data.base import Terms
from driftwell.fitting.model.backends import backend_of

# A density counts from so many times its error, and in full from so many.
ABOVE_NOISE = 2.0, 10.0
# The same for the peak of its law. One that is too narrow for the grid is a blur with false tails.
SHARP = 30.0, 300.0


class Trust(NamedTuple):
    """The share of each density that is the grid's own, and the most that a stand-in may give.

    Both are rough functions of the parameters, so derivatives and differences hold them fixed.
    """

    shares: Array
    log_ceiling: Array


def trust_in(values: Array, errors: Array, blur: Array | float = 0.0) -> Trust:
    """`blur` is the error of each density's whole law, as a share of its peak.

    A density that is lost in the noise of a sharp law is small, and a stand-in must be so too.
    """
    xp = namespace(errors)
    sharpness = _ramp(1 / xp.maximum(blur, 1e-100), *SHARP)
    shares = sharpness * _ramp(values / errors, *ABOVE_NOISE)
    return backend_of(errors).constant(Trust(shares, xp.log(ABOVE_NOISE[1] * errors / sharpness)))


def _ramp(ratios: Array, low: float, high: float) -> Array:
    """Rises smoothly from 0 to 1 as the ratios pass from `low` to `high`."""
    xp = namespace(ratios)
    share = xp.log(xp.clip(xp.nan_to_num(ratios), low, high) / low) / np.log(high / low)
    return xp.where(ratios >= high, 1, share**2 * (3 - 2 * share))


def blended(values: Array, trust: Trust, log_stand_in: Array) -> Terms:
    xp = namespace(values)
    shares = xp.where(values > 0, trust.shares, 0)
    own = xp.log(xp.where(shares > 0, values, 1))
    other = xp.where(shares < 1, xp.minimum(log_stand_in, trust.log_ceiling), 0)
    return Terms(shares * own + (1 - shares) * other, 1 - shares, trust)
