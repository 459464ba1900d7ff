"""The moving frame x = mean(s) + scale(s) z, which takes the units out of a problem."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, namespace, transposed
from driftwell.matching import chebyshev

FRAME_TERMS = 9


class Cloud(NamedTuple):
    """Points on paths of the flow, with what each carries. A part that is not needed is None."""

    position: Array  # (n, d)
    log_density: Array = None  # (n,)
    score: Array = None  # (n, d)


class Clock(NamedTuple):
    """Maps s in [0, 1] to t in [start, end]; dt/ds grows by the factor exp(warp) on the way."""

    start: Array
    end: Array
    warp: Array

    def time_and_pace(self, s: Array) -> tuple[Array, Array]:
        xp = namespace(self.warp)
        unit = (self.end - self.start) / xp.expm1(self.warp)
        return self.start + unit * xp.expm1(self.warp * s), unit * self.warp * xp.exp(self.warp * s)

    def phase(self, t: Array) -> Array:
        """The s at which the time is t."""
        share = (t - self.start) / (self.end - self.start)
        xp = namespace(self.warp)
        return xp.log1p(share * xp.expm1(self.warp)) / self.warp


class Pose(NamedTuple):
    """A frame at one instant. Rates are per unit of s, and `pace` is dt/ds."""

    time: Array
    pace: Array
    mean: Array
    scale: Array
    mean_rate: Array
    scale_rate: Array
    inverse: Array
    log_volume: Array

    def place(self, z: Array) -> Array:
        return self.mean[..., None, :] + z @ transposed(self.scale)

    def motion(self, z: Array) -> Array:
        """dx/ds of points that keep their z."""
        return self.mean_rate[..., None, :] + z @ transposed(self.scale_rate)

    def velocity(self, z: Array, rate: Array) -> Array:
        """dx/dt of points at z that move with dz/ds = rate."""
        return (self.motion(z) + rate @ transposed(self.scale)) / self.pace

    def leave(self, cloud: Cloud) -> Cloud:
        """From z to x."""
        z, log_density, score = cloud
        return Cloud(
            self.place(z),
            None if log_density is None else log_density - self.log_volume[..., None],
            None if score is None else score @ self.inverse,
        )

    def enter(self, cloud: Cloud) -> Cloud:
        """From x to z."""
        x, log_density, score = cloud
        return Cloud(
            (x - self.mean[..., None, :]) @ transposed(self.inverse),
            None if log_density is None else log_density + self.log_volume[..., None],
            None if score is None else score @ self.scale,
        )


class Frame(NamedTuple):
    """Chebyshev series in s. Leading axes, if any, run over the branches of a mixture."""

    means: Array  # (..., terms, d)
    scales: Array  # (..., terms, d, d)

    @staticmethod
    def at_rest(mean: Array, scale: Array) -> "Frame":
        first = np.eye(FRAME_TERMS)[0]
        return Frame(
            first[:, None] * mean[..., None, :], first[:, None, None] * scale[..., None, :, :]
        )

    def padded(self, dim: int) -> "Frame":
        """With further coordinates, up to `dim`, that stay as they are. Runs on the host."""
        *branches, _, own = self.means.shape
        origin = np.zeros((*branches, dim))
        means, scales = Frame.at_rest(origin, origin[..., None] + np.eye(dim))
        means[..., :own], scales[..., :own, :own] = self
        return Frame(means, scales)

    def pose(self, clock: Clock, s: Array) -> Pose:
        xp = namespace(self.means)
        terms = self.means.shape[-2]
        values, slopes = chebyshev.basis(s, terms), chebyshev.slopes(s, terms)
        scale, scale_rate = (xp.einsum("k,...kij->...ij", b, self.scales) for b in (values, slopes))
        # Rows carry the units of x, so equal row norms make the inverse as exact in any units.
        units = xp.sqrt((scale**2).sum(-1))
        balanced = scale / units[..., None]
        inverse = xp.linalg.inv(balanced) / units[..., None, :]
        log_volume = xp.linalg.slogdet(balanced)[1] + xp.log(units).sum(-1)
        mean, mean_rate = values @ self.means, slopes @ self.means
        return Pose(
            *clock.time_and_pace(s), mean, scale, mean_rate, scale_rate, inverse, log_volume
        )
