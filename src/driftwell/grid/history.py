"""An array that changes smoothly over a span of time, as a spline times a few fixed arrays."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from driftwell.core.arrays import Floats
from driftwell.core.storage import Arrays, packed_each, unpacked_each

SPLINE_DEGREE = 7


@dataclass(frozen=True, eq=False)
class History:
    """The flat array at `times[k]` is `coefficients[k]` @ `basis`. One time stands for all."""

    times: Floats
    coefficients: Floats
    basis: Floats

    @classmethod
    def constant(cls, t: float, array: Floats) -> History:
        return cls(np.array([t]), np.ones((1, 1)), array.reshape(1, -1))

    @classmethod
    def compressed(
        cls, times: Floats, rows: Floats, accuracy: float, basis: Floats | None = None
    ) -> History:
        """Keeps the leading singular vectors of `rows`, which are in any orthonormal `basis`."""
        left, sizes, right = np.linalg.svd(rows, full_matrices=False)
        kept = sizes >= max(accuracy, 1e-16) * sizes[0] / np.sqrt(len(rows))
        kept[1:] &= sizes[1:] > 0
        return cls(
            times, (left * sizes)[:, kept], right[kept] if basis is None else right[kept] @ basis
        )

    def at(self, t: float, order: int = 0) -> Floats:
        """Returns the array, or its derivative of this order."""
        if len(self.times) == 1:
            return self.coefficients[0] @ self.basis * (order == 0)
        return self._spline(np.clip(t, *self.times[[0, -1]]) - self.times[0], order) @ self.basis

    @cached_property
    def _spline(self) -> BSpline:
        return spline_through(self.times - self.times[0], self.coefficients)


def spline_through(times: Floats, rows: Floats) -> BSpline:
    return make_interp_spline(times, rows, min(SPLINE_DEGREE, len(times) - 1), check_finite=False)


def joined_at(pieces: Sequence[History], t: float, order: int = 0) -> Floats:
    """Evaluates histories that follow one another."""
    return pieces[bisect_right(pieces, t, 1, key=lambda piece: piece.times[0]) - 1].at(t, order)


def packed_histories(prefix: str, pieces: Sequence[History]) -> Arrays:
    return packed_each(prefix, pieces, ("times", "coefficients", "basis"))


def unpacked_histories(prefix: str, arrays: Arrays) -> list[History]:
    return [History(**parts) for parts in unpacked_each(prefix, arrays)]
