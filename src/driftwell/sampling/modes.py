"""Finds the target's modes, and a Gaussian for each, by the affine part of the particle flow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.errors import SolveError
from driftwell.core.quadrature import balanced
from driftwell.particles.log_density import LogDensity

MOST_NEWTON_STEPS, SETTLED_GAIN = 150, 2e-3
MOST_MODES, MOST_REPEATS = 16, 2
# A mode with this much less log mass than the largest would hold no particle.
NEGLIGIBLE = 12.0
RUNAWAY = 1e30
CLIMBING_STEPS = 8


class NoSupportError(ValueError):
    """No point was found at which the target has any density."""


class Bump(NamedTuple):
    """The Gaussian mean + factor z, and the log of the mass that it stands for."""

    mean: Floats
    factor: Floats
    log_mass: float

    def place(self, z: Floats) -> Floats:
        return self.mean + z @ self.factor.T

    def standardise(self, x: Floats) -> Floats:
        # Rows carry the units of x, so equal row norms make the inverse as exact in any units.
        units = np.linalg.norm(self.factor, axis=1)
        return (x - self.mean) / units @ np.linalg.inv(self.factor / units[:, None]).T

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])


class Cloud(NamedTuple):
    """Points, with the target's log density and score at them."""

    x: Floats
    log_density: Floats
    score: Floats

    @classmethod
    def at(cls, target: LogDensity, x: Floats) -> "Cloud":
        return cls(x, *target(x))

    def where(self, chosen: np.ndarray, other: "Cloud") -> "Cloud":
        """The other cloud's points where `chosen`, and these elsewhere."""
        return Cloud(
            *(np.where(chosen, new.T, old.T).T for new, old in zip(other, self, strict=True))
        )


class ModeFinder:
    def __init__(self, target: LogDensity, size: int, rng: np.random.Generator) -> None:
        self._target, self._rng = target, rng
        self._z = balanced(rng.standard_normal((size // 2, target.dim)))
        self._repeats = 0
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
        yield from self._descend(best, np.diag(widths / 20))

    def _descend(self, point: Floats, factor: Floats) -> Iterator[Cloud]:
        """Newton steps on KL[Gaussian, target] from near a point. Adds the end to `bumps`."""
        for _ in range(60):
            bump, cloud = self._try(point, factor)
            if np.isfinite(bump.log_mass):
                break
            factor = factor / 4
        else:
            raise ValueError(
                "log_density must be finite around the start: start inside its support"
            )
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
            if (np.linalg.norm(bump.factor, axis=1) > RUNAWAY * first_size).any():
                raise SolveError(
                    "the particles spread without limit: the density has no finite mass"
                )
        self._add(bump)

    def explore(self, points: Floats) -> Iterator[Cloud]:
        """Lets points climb, and descends from each that a valley parts from the known modes."""
        cloud = self._climbed(Cloud.at(self._target, points))
        apart, checked = np.isfinite(cloud.log_density), 0
        while len(self.bumps) < MOST_MODES and self._repeats < MOST_REPEATS:
            for bump in self.bumps[checked:]:
                apart &= self._parted(cloud, bump.mean)
            if not apart.any():
                break
            best, checked = np.where(apart, cloud.log_density, -np.inf).argmax(), len(self.bumps)
            apart &= self._parted(cloud, cloud.x[best])
            yield from self._descend(cloud.x[best], self.bumps[0].factor / 10)
        most = max(bump.log_mass for bump in self.bumps)
        self.bumps = [bump for bump in self.bumps if bump.log_mass > most - NEGLIGIBLE]

    def scatter(self) -> Floats:
        """Points up to thirty standard deviations from the first mode."""
        widths = np.geomspace(2, 30, len(self._z))[:, None]
        return self.bumps[0].place(widths * self._rng.standard_normal(self._z.shape))

    def _try(self, mean: Floats, factor: Floats) -> tuple[Bump, Cloud]:
        bump = Bump(mean, factor, 0.0)
        cloud = Cloud.at(self._target, bump.place(self._z))
        return bump._replace(log_mass=cloud.log_density.mean() + bump.log_volume), cloud

    def _add(self, new: Bump) -> None:
        gaps = (
            max(np.linalg.norm(a.standardise(b.mean)) for a, b in ((new, old), (old, new)))
            for old in self.bumps
        )
        if any(gap < 1 for gap in gaps):
            self._repeats += 1
        else:
            self.bumps.append(new)

    def _climbed(self, cloud: Cloud) -> Cloud:
        """Gradient steps that would each reach the top of a mode shaped like the first."""
        factor, lengths = self.bumps[0].factor, np.full((len(cloud.x), 1), 0.5)
        for _ in range(CLIMBING_STEPS):
            trial = Cloud.at(self._target, cloud.x + lengths * (cloud.score @ factor @ factor.T))
            higher = trial.log_density > cloud.log_density
            cloud, lengths = (
                cloud.where(higher, trial),
                lengths * np.where(higher, 1.5, 0.2)[:, None],
            )
        return cloud

    def _parted(self, cloud: Cloud, top: Floats) -> np.ndarray:
        """Whether the density dips below both ends on the way from each point to `top`."""
        ends = np.minimum(cloud.log_density, self._target(top[None])[0])
        way = [self._target(top + share * (cloud.x - top))[0] for share in (0.25, 0.5, 0.75)]
        return np.min(way, axis=0) < ends - 0.1
