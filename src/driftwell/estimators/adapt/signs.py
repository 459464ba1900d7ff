"""Keeps the sign of each column that has one sign in both the source and the target."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats

# The tail is matched at so many quantiles.
MOST_KNOTS = 64


class KeptSign(NamedTuple):
    """A rising map from `knots` to `images`, for one column times its `sign`.

    It leaves what lies above the last knot, and so all of a column that never crossed zero in fit.
    """

    sign: float
    knots: Floats
    images: Floats

    def __call__(self, before: Floats, moved: Floats) -> Floats:
        values = self.sign * moved
        is_low = (values < self.knots[-1]) & (self.sign * before >= 0)
        return np.where(is_low, self.sign * np.interp(values, self.knots, self.images) + 0.0, moved)


def kept_signs(source: Floats, moved: Floats, target: Floats) -> dict[int, KeptSign]:
    """Fits, for each column with one sign, the map that returns moved cells to that sign."""
    return {
        int(index): _kept_sign(sign, sign * moved[:, index], sign * target[:, index])
        for sign, end in ((-1.0, np.max), (1.0, np.min))
        for index in np.flatnonzero((sign * end(source, 0) >= 0) & (sign * end(target, 0) >= 0))
    }


def _kept_sign(sign: float, moved: Floats, target: Floats) -> KeptSign:
    """Gives the tail that crossed zero the shape of the target's, which clipping would not."""
    if moved.min() >= 0:
        return KeptSign(sign, np.zeros(1), np.array([min(moved.min(), target.min())]))
    # Twice the share that crossed, so that those cells have room among their neighbours.
    joint = np.quantile(target, min(1.0, 2 * (moved < 0).mean()))
    levels = np.linspace(0, 1, MOST_KNOTS, endpoint=False)
    knots, images = (np.quantile(x[x <= joint], levels) for x in (moved, target))
    return KeptSign(sign, np.r_[knots, joint], np.r_[images, joint])
