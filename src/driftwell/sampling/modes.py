"""Finds the target's modes, and a Gaussian for each, by the affine part of the particle flow."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.errors import SolveError
from driftwell.core.quadrature import balanced
from driftwell.particles.log_density import LogDensity
from driftwell.sampling.climbing import Cloud, climbed

MOST_NEWTON_STEPS, SETTLED_GAIN = 150, 2e-3
MOST_MODES, MOST_SEARCHES = 32, 6
# A search ends after this many descents in a row that lead to no new mode.
MOST_FRUITLESS = 3
# A mode with this much less log mass than the largest would hold no particle.
NEGLIGIBLE = 12.0
# Searches start up to this many standard deviations away, and expect no mode that is wider.
FARTHEST = 1e4
# A Gaussian that has grown this much, or is this much longer than wide, would never stop.
RUNAWAY, THINNEST = 1e30, 1e11


class NoSupportError(ValueError):
    """No point was found at which the target has any density."""


class ImproperError(SolveError):
    """The target's mass is infinite. `coordinates` marks those along which it is."""

    def __init__(self, coordinates: np.ndarray) -> None:
        super().__init__("the density has no finite mass")
        self.coordinates = coordinates


@dataclass(frozen=True, eq=False)
class Bump:
    """The Gaussian mean + factor z, and the log of the mass that it stands for."""

    mean: Floats
    factor: Floats
    log_mass: float

    def place(self, z: Floats) -> Floats:
        return self.mean + z @ self.factor.T

    def standardise(self, x: Floats) -> Floats:
        return (x - self.mean) @ self._inverse.T

    @cached_property
    def _inverse(self) -> Floats:
        # Rows carry the units of x, so equal row norms make the inverse as exact in any units.
        units = np.linalg.norm(self.factor, axis=1)
        return np.linalg.inv(self.factor / units[:, None]) / units

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])


class ModeFinder:
    """Attributes:
    bumps: one for each mode that is known, the heaviest first.
    is_complete: whether the last search found nothing new.
    """

    def __init__(self, target: LogDensity, size: int, rng: np.random.Generator) -> None:
        self._target, self._rng = target, rng
        self._z = balanced(rng.standard_normal((size // 2, target.dim)))
        self.is_complete = False
        self.bumps: list[Bump] = []

    def begin(self, start: Floats) -> Iterator[Cloud]:
        """Descends from the highest of some points."""
        for widening in (1, 3, 10):
            points = start + (widening - 1) * (start - start.mean(0))
            if np.isfinite(heights := self._target(points)[0]).any():
                break
        else:
            raise NoSupportError(
                "log_density and its gradient must be finite at the start: check that the start "
                "and any data lie in their distributions' supports"
            )
        start = points
        best = start[heights.argmax()]
        widths = np.where(np.ptp(start, axis=0), start.std(0), np.where(best, np.abs(best), 1.0))
        self.bumps = [(yield from self._descend(best, np.diag(widths / 20)))]
        if not np.isfinite(self.bumps[0].log_mass):
            raise ValueError(
                "log_density must be finite around the start: start inside its support"
            )

    def _descend(self, point: Floats, factor: Floats) -> Generator[Cloud, None, Bump]:
        """Newton steps on KL[Gaussian, target] from near a point."""
        for _ in range(60):
            bump, cloud = self._try(point, factor)
            if np.isfinite(bump.log_mass):
                break
            factor = factor / 4
        else:
            return bump
        trust, share, first_size = 3.0, 1.0, np.linalg.norm(factor, axis=1)
        for _ in range(MOST_NEWTON_STEPS):
            yield cloud
            # By Stein's identity, these are the mean gradient and the mean Hessian.
            pulls = cloud.score @ bump.factor
            hessian = -pulls.T @ self._z / len(pulls)
            if not np.isfinite(hessian).all():
                break
            bends, axes = np.linalg.eigh((hessian + hessian.T) / 2)
            slope, stretch = pulls.mean(0) @ axes, np.clip(bends, 1 / 9, 100) ** -0.5
            shift = slope / (np.abs(bends) + 1e-12)
            if slope @ shift / 2 + (np.log(stretch) ** 2).sum() < SETTLED_GAIN or share < 0.01:
                break
            shift = shift.clip(-trust, trust)
            turn = (axes * stretch**share) @ axes.T
            trial = self._try(bump.place(axes @ shift), bump.factor @ turn)
            if trial[0].log_mass > bump.log_mass:
                (bump, cloud), trust, share = trial, min(4 * trust, 1e12), min(1.0, 2 * share)
            else:
                trust, share = np.abs(shift).max() / 4, share / 2
            if bump.log_mass > 1 / np.finfo(float).eps:
                raise ImproperError(np.abs(bump.mean - point) > FARTHEST * first_size)
            _require_bounded(bump.factor, first_size)
        return bump

    def explore(self, start: Floats) -> Iterator[Cloud]:
        """Searches from far and wide, again and again until no new mode turns up."""
        for _ in range(MOST_SEARCHES):
            self.is_complete = not (yield from self._search(self._scatter(start)))
            if self.is_complete or len(self.bumps) > MOST_MODES:
                break

    def _search(self, points: Floats) -> Generator[Cloud, None, bool]:
        """Lets points climb, and descends from each that a valley parts from the known modes.

        Tells whether that has added a mode.
        """
        heaviest, found, fruitless = self.bumps[0], False, 0
        cloud = climbed(self._target, points, heaviest.factor)
        widest = heaviest.log_volume + self._target.dim * np.log(FARTHEST)
        apart = cloud.log_density + widest > heaviest.log_mass - NEGLIGIBLE
        apart &= self._is_smooth(cloud, heaviest.factor / 100)
        for bump in self.bumps:
            apart = self._parted(cloud, apart, bump.mean)
        while apart.any() and fruitless < MOST_FRUITLESS and len(self.bumps) <= MOST_MODES:
            best = cloud.x[np.where(apart, cloud.log_density, -np.inf).argmax()]
            apart = self._parted(cloud, apart, best)
            bump = yield from self._descend(best, heaviest.factor / 10)
            if self._add(bump):
                apart, found, fruitless = self._parted(cloud, apart, bump.mean), True, 0
            else:
                fruitless += 1
        return found

    def _scatter(self, start: Floats) -> Floats:
        """Where other modes may lie: at any distance, or where a symmetry takes a known one."""
        rng, (size, dim) = self._rng, self._z.shape
        given = start[rng.permutation(len(start))[:size]]
        # Together they fill one block of evaluations, unless the user's points are many.
        count = max(size - len(given), size // 2) // 4
        rows = np.arange(count)
        means = np.array([bump.mean for bump in self.bumps])
        means = means[rng.integers(len(means), size=count)]
        distances = np.geomspace(2, FARTHEST, count)[:, None]
        around = self.bumps[0].place(distances * rng.standard_normal((count, dim)))
        # Signs that the data do not fix: from one of them up to all.
        mirrored = np.where(
            rng.random((count, dim)) < np.geomspace(0.5 / dim, 2, count)[:, None], -means, means
        )
        # Labels that the data do not fix: two coordinates change places.
        swapped, (first, second) = means.copy(), rng.integers(dim, size=(2, count))
        swapped[rows, first], swapped[rows, second] = means[rows, second], means[rows, first]
        sizes = np.maximum(np.abs(means), np.abs(start).max(0))
        wide = sizes * np.geomspace(0.1, 3, count)[:, None] * rng.standard_normal((count, dim))
        return np.r_[around, mirrored, swapped, wide, given]

    def _try(self, mean: Floats, factor: Floats) -> tuple[Bump, Cloud]:
        bump = Bump(mean, factor, 0.0)
        cloud = Cloud.at(self._target, bump.place(self._z))
        return replace(bump, log_mass=cloud.log_density.mean() + bump.log_volume), cloud

    def _add(self, new: Bump) -> bool:
        """Tells whether it stands for another mode, with mass enough to count."""
        gaps = (
            max(np.linalg.norm(a.standardise(b.mean)) for a, b in ((new, old), (old, new)))
            for old in self.bumps
        )
        if any(gap < 1 for gap in gaps) or not np.isfinite(new.log_mass):
            return False
        if self._is_smooth(self._try(new.mean, new.factor)[1], new.factor / 4).mean() < 0.5:
            return False
        ranked = sorted([*self.bumps, new], key=lambda bump: -bump.log_mass)
        least = ranked[0].log_mass - NEGLIGIBLE
        self.bumps = [bump for bump in ranked if bump.log_mass > least]
        return new.log_mass > least

    def _is_smooth(self, cloud: Cloud, factor: Floats) -> np.ndarray:
        """Whether a short step from each point changes the log density as its slopes predict.

        Far out, a formula such as a difference of `gammaln` gives only rounding errors, which
        can tower over the true modes. A step out of the support proves nothing.
        """
        step = self._rng.standard_normal(cloud.x.shape) @ factor.T
        moved = Cloud.at(self._target, cloud.x + step)
        rise = moved.log_density - cloud.log_density
        predicted = ((cloud.score + moved.score) * step).sum(1) / 2
        return np.isinf(rise) | (np.abs(rise - predicted) < 0.5 + np.abs(rise) / 4)

    def _parted(self, cloud: Cloud, among: np.ndarray, top: Floats) -> np.ndarray:
        """Those among the points on whose way to `top` the density dips below both ends."""
        if not among.any():
            return among
        shares = np.array([0.25, 0.5, 0.75])[:, None, None]
        way = (top + shares * (cloud.x[among] - top)).reshape(-1, len(top))
        heights = self._target(np.r_[top[None], way])[0]
        ends, parted = np.minimum(cloud.log_density[among], heights[0]), among.copy()
        parted[among] = heights[1:].reshape(len(shares), -1).min(0) < ends - 0.1
        return parted


def _require_bounded(factor: Floats, first_size: Floats) -> None:
    """Refuses a Gaussian that spreads without limit, along a coordinate or along a ridge."""
    size = np.linalg.norm(factor, axis=1)
    if (size > RUNAWAY * first_size).any():
        raise ImproperError(size > np.sqrt(RUNAWAY) * first_size)
    if np.linalg.cond(factor / size[:, None]) > THINNEST:
        axes, lengths, _ = np.linalg.svd(factor / size[:, None])
        raise ImproperError(np.abs(axes[:, lengths < lengths[0] / np.sqrt(THINNEST)]).max(1) > 1e-3)
