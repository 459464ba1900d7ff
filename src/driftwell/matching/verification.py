"""Compares a solution's draws with an independent simulation."""

from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats

# Slanted directions show errors in the dependence between coordinates.
RANDOM_DIRECTIONS = 16
FALSE_ALARM_RATE = 1e-3


@dataclass(frozen=True, repr=False)
class Verification:
    """Gaps between a solution and a simulation, the worst over directions, at each of `times`.

    Attributes:
        distances: Kolmogorov-Smirnov distances, along the axes and random directions.
        mean_errors: gaps between means, in standard deviations.
        sd_errors: relative gaps between standard deviations.
        noise: the distance that sampling alone exceeds once in a thousand checks.
        allowance: the distance that a KL divergence of `tol` permits, by Pinsker's inequality.
    """

    times: Floats
    distances: Floats
    mean_errors: Floats
    sd_errors: Floats
    noise: float
    allowance: float

    @property
    def distance(self) -> float:
        return float(self.distances.max())

    @property
    def agrees(self) -> bool:
        """False if the simulation shows an error larger than `tol`."""
        return self.distance <= self.noise + self.allowance

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        return (
            f"Verification(agrees={self.agrees}, distance={self.distance:.3f}, "
            f"noise={self.noise:.3f}, mean_error={self.mean_errors.max():.3f}, "
            f"sd_error={self.sd_errors.max():.3f})"
        )


def compare(
    times: Floats, own: Floats, simulated: Floats, tol: float, rng: np.random.Generator
) -> Verification:
    """Both sets of draws have shape (times, n, d)."""
    _, n, dim = own.shape
    directions = np.c_[np.eye(dim), rng.standard_normal((dim, RANDOM_DIRECTIONS * (dim > 1)))]
    rows = []
    for a, b in zip(own, simulated, strict=True):
        a, b = ((x - b.mean(0)) / b.std(0) for x in (a, b))
        order = np.argsort((np.r_[a, b] @ directions).T, axis=1)
        distance = np.abs(np.cumsum(np.where(order < n, 1, -1), axis=1)).max() / n
        rows.append((distance, np.abs(a.mean(0)).max(), np.abs(a.std(0) - 1).max()))
    tests = len(times) * directions.shape[1]
    noise = np.sqrt(np.log(2 * tests / FALSE_ALARM_RATE) / n)
    distances, mean_errors, sd_errors = np.array(rows).T
    return Verification(
        times, distances, mean_errors, sd_errors, float(noise), float(np.sqrt(tol / 2))
    )
