"""Computes velocity fields and the kernel Stein discrepancy from the target's score."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats
from driftwell.core.devices import pairwise
from driftwell.particles import kernels


@dataclass(frozen=True)
class SVGD:
    """Stein variational gradient descent (Liu and Wang, 2016) descends the reverse KL divergence.

    Its field is v(x) = E_q[k(y, x) score(y) + grad_y k(y, x)].

    Args:
        bandwidth: s in exp(-|x - y|^2 / 2 s^2), in the data's own coordinates. None takes the
            median heuristic, with each column in units of its standard deviation.
    """

    bandwidth: float | None = None
    normalised: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            checks.positive("bandwidth", self.bandwidth)

    def widths(self, particles: Floats) -> Floats:
        if self.bandwidth is not None:
            return np.full(particles.shape[1], self.bandwidth, float)
        units = kernels.spreads(particles)
        distance = kernels.median_distance(particles / units)
        return units * distance / np.sqrt(2 * np.log(len(particles) + 1))

    def velocities(self, x: Floats, particles: Floats, scores: Floats, widths: Floats) -> Floats:
        centre = particles.mean(0)
        x, y = (x - centre) / widths, (particles - centre) / widths
        dtype = kernels.cheapest_dtype(x, y)
        means, mass = kernels.kernel_means(*(a.astype(dtype) for a in (x, y, scores * widths - y)))
        return (means + x) * (1 if self.normalised else mass[:, None] / len(y)) / widths


class NadarayaWatson(SVGD):
    """Divides SVGD's field by E_q[k(y, x)], and so estimates grad log(p / q) itself."""

    normalised = True


def stein_discrepancy(x: Floats, scores: Floats, most: int | None = None) -> float:
    """Computes the discrepancy that `metrics.ksd` describes, on at most so many of the points."""
    few = kernels.spaced_rows(x, most or len(x))
    x, scores = x[few], scores[few]
    units = kernels.spreads(x) * np.sqrt(x.shape[1])
    points = (x - x.mean(0)) / units, scores * units
    total = pairwise(_stein_sums, points, points, partners=len(x)).sum()
    return float(np.sqrt(max(total, 0) / x.shape[1]) / len(x))


def _stein_sums(rows: tuple[Array, Array], columns: tuple[Array, Array]) -> Array:
    (x, s), (y, t) = rows, columns
    inverse = 1 / (1 + kernels.squared_distances(x, y))
    cross = (x * s).sum(1)[:, None] + (y * t).sum(1) - s @ y.T - x @ t.T
    terms = s @ t.T + inverse * (cross + x.shape[1] - 3 + 3 * inverse)
    return (terms * inverse**0.5).sum(1)
