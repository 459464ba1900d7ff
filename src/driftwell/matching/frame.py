"""The moving frame x = mean(s) + scale(s) z, which takes the units out of a problem.

Each time window has a local time s in [0, 1], and coordinates z in which the law has about mean
zero and unit covariance. Leading axes, if any, run over the components of a mixture.
"""

from typing import Any, NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Scalar, namespace
from driftwell.matching import chebyshev

FRAME_TERMS = 9


class PathPoints(NamedTuple):
    """Points on paths of the flow, with the log density and the score that each carries."""

    position: Array  # (n, d)
    # Both are None where they are not needed, which saves computing them.
    log_density: Any = None  # (n,)
    score: Any = None  # (n, d)

    def with_plain_score(self) -> PathPoints:
        """Puts a standard normal's score in place of the carried one, which may be rough."""
        return self._replace(score=-self.position)


class TimeSpan(NamedTuple):
    """The map from s in [0, 1] to t in [start, end], along which dt/ds grows by exp(warp)."""

    start: float
    end: float
    warp: float

    @staticmethod
    def of(start: float, end: float, warp: float = 1e-9) -> TimeSpan:
        """Uses NumPy scalars, so that every span has the same type in compiled code."""
        return TimeSpan(*map(np.float64, (start, end, warp)))

    def time_and_rate(self, s: Scalar) -> tuple[Any, Any]:
        """Returns t and dt/ds."""
        xp = namespace(self.warp)
        unit = (self.end - self.start) / xp.expm1(self.warp)
        return self.start + unit * xp.expm1(self.warp * s), unit * self.warp * xp.exp(self.warp * s)

    def local_time(self, t: Scalar) -> Any:
        """Returns the s at which the time is t."""
        share = (t - self.start) / (self.end - self.start)
        xp = namespace(self.warp)
        return xp.log1p(share * xp.expm1(self.warp)) / self.warp


class AffineMap(NamedTuple):
    """The map x = mean + scale z at one instant, with its rates of change per unit of s."""

    time: float
    dt_ds: float
    mean: Array  # (d,)
    scale: Array  # (d, d)
    mean_rate: Array
    scale_rate: Array
    inverse: Array  # of the scale
    log_determinant: Array

    def __call__(self, z: Array) -> Array:
        return self.mean[..., None, :] + z @ self.scale.mT

    def motion(self, z: Array) -> Array:
        """Returns dx/ds for points that keep their z."""
        return self.mean_rate[..., None, :] + z @ self.scale_rate.mT

    def velocity(self, z: Array, rate: Array) -> Array:
        """Returns dx/dt for points at z that move with dz/ds = rate."""
        return (self.motion(z) + rate @ self.scale.mT) / self.dt_ds

    def to_x(self, points: PathPoints) -> PathPoints:
        z, log_density, score = points
        return PathPoints(
            self(z),
            None if log_density is None else log_density - self.log_determinant[..., None],
            None if score is None else score @ self.inverse,
        )

    def to_z(self, points: PathPoints) -> PathPoints:
        x, log_density, score = points
        return PathPoints(
            (x - self.mean[..., None, :]) @ self.inverse.mT,
            None if log_density is None else log_density + self.log_determinant[..., None],
            None if score is None else score @ self.scale,
        )


class MovingFrame(NamedTuple):
    """The mean and the scale of an affine map, each as a Chebyshev series in s."""

    means: Array  # (..., terms, d)
    scales: Array  # (..., terms, d, d)

    @staticmethod
    def at_rest(mean: Array, scale: Array) -> MovingFrame:
        first = np.eye(FRAME_TERMS)[0]
        return MovingFrame(
            first[:, None] * mean[..., None, :], first[:, None, None] * scale[..., None, :, :]
        )

    @staticmethod
    def identity(components: int, dim: int) -> MovingFrame:
        origin = np.zeros((components, dim))
        return MovingFrame.at_rest(origin, origin[:, None] + np.eye(dim))

    def at(self, span: TimeSpan, s: Scalar) -> AffineMap:
        """Returns the map at s. The axes of an array of times follow the frame's own."""
        xp = namespace(self.means)
        *leading, terms, dim = self.means.shape
        values, slopes = chebyshev.basis(s, terms), chebyshev.slopes(s, terms)
        entries, shape = (
            self.scales.reshape(*leading, terms, -1),
            (*leading, *np.shape(s), dim, dim),
        )
        scale, scale_rate = ((basis @ entries).reshape(shape) for basis in (values, slopes))
        # Rows carry the units of x, so equal row norms make the inverse as exact in any units.
        units = xp.sqrt((scale**2).sum(-1))
        balanced = scale / units[..., None]
        inverse = xp.linalg.inv(balanced) / units[..., None, :]
        log_determinant = xp.linalg.slogdet(balanced)[1] + xp.log(units).sum(-1)
        mean, mean_rate = values @ self.means, slopes @ self.means
        return AffineMap(
            *span.time_and_rate(s), mean, scale, mean_rate, scale_rate, inverse, log_determinant
        )
