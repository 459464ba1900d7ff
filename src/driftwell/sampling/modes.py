"""Finds the target's modes, and fits a Gaussian to each."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.core.errors import SolveError
from driftwell.core.quadrature import balanced
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.sampling.ascent import ascend

# A fit is done when its next step promises less than this gain in log mass.
MOST_NEWTON_STEPS, SETTLED_GAIN = 150, 2e-3
# Every move of the chains visits each mode's Gaussian, so their number is bounded.
MOST_MODES, MOST_SEARCHES = 32, 6
# A search ends after this many fits in a row that lead to no new mode.
MOST_FAILURES = 3
# A mode with this much less log mass than the largest would hold no particle.
NEGLIGIBLE_LOG_MASS = 12.0
# Searches start up to this many standard deviations from the heaviest mode.
FARTHEST = 1e4
# A Gaussian that has grown this much, or is this much longer than wide, would never stop.
MOST_GROWTH, MOST_ASPECT = 1e30, 1e11


class NoSupportError(ValueError):
    """No point was found at which the target has any density."""


class ImproperError(SolveError):
    """The target's mass is infinite. `coordinates` marks those along which it is."""

    def __init__(self, coordinates: np.ndarray) -> None:
        super().__init__("the density has no finite mass")
        self.coordinates = coordinates


@dataclass(frozen=True, eq=False)
class Component:
    """This is the Gaussian law of mean + factor @ z, with the log of the mass that it covers."""

    mean: Floats
    factor: Floats
    log_mass: float

    def place(self, z: Floats) -> Floats:
        return self.mean + z @ self.factor.T

    def standardise(self, x: Floats) -> Floats:
        return (x - self.mean) @ self._inverse.T

    def standardise_score(self, score: Floats) -> Floats:
        return score @ self.factor

    @cached_property
    def _inverse(self) -> Floats:
        # Rows carry the units of x, so equal row norms make the inverse as exact in any units.
        units = np.linalg.norm(self.factor, axis=1)
        return np.linalg.inv(self.factor / units[:, None]) / units

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])


class ModeFinder:
    """Searches for modes. Its methods yield their Gaussians' points, to show the progress.

    `components` holds a Gaussian for each known mode, the heaviest first. `is_complete` tells
    whether the last search found nothing new.
    """

    def __init__(self, target: LogDensity, size: int, rng: Rng) -> None:
        self._target, self._rng = target, rng
        self._z = balanced(rng.standard_normal((size // 2, target.dim)))
        self.is_complete = False
        self.components: list[Component] = []

    def find_first(self, start: Floats) -> Iterator[ScoredPoints]:
        """Fits a Gaussian from the highest row of `start`, which is spread out if none has mass."""
        for widening in (1, 3, 10):
            points = start + (widening - 1) * (start - start.mean(0))
            if np.isfinite(heights := self._target(points).log_density).any():
                break
        else:
            raise NoSupportError(
                "log_density and its gradient must be finite at the start: check that the start "
                "and any data lie in their distributions' supports"
            )
        best = points[heights.argmax()]
        widths = np.where(np.ptp(points, axis=0), points.std(0), np.where(best, np.abs(best), 1.0))
        self.components = [(yield from self._fit(best, np.diag(widths / 20)))]
        if not np.isfinite(self.components[0].log_mass):
            raise ValueError("log_density must be finite around the start: start in its support")

    def _fit(self, point: Floats, factor: Floats) -> Generator[ScoredPoints, None, Component]:
        """Minimises KL[Gaussian, target] by Newton steps in a trust region, from near a point."""
        for _ in range(60):
            fit, points = self._evaluate(point, factor)
            if np.isfinite(fit.log_mass):
                break
            factor = factor / 4
        else:
            return fit
        radius, damping, first_size = 3.0, 1.0, np.linalg.norm(factor, axis=1)
        for _ in range(MOST_NEWTON_STEPS):
            yield points
            # By Stein's identity, these are the mean gradient and the mean Hessian.
            scores = fit.standardise_score(points.score)
            hessian = -scores.T @ self._z / len(scores)
            if not np.isfinite(hessian).all():
                break
            curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
            gradient, stretch = scores.mean(0) @ axes, np.clip(curvatures, 1 / 9, 100) ** -0.5
            shift = gradient / (np.abs(curvatures) + 1e-12)
            if gradient @ shift / 2 + (np.log(stretch) ** 2).sum() < SETTLED_GAIN or damping < 0.01:
                break
            shift = shift.clip(-radius, radius)
            turn = (axes * stretch**damping) @ axes.T
            trial, trial_points = self._evaluate(fit.place(axes @ shift), fit.factor @ turn)
            if trial.log_mass > fit.log_mass:
                fit, points = trial, trial_points
                radius, damping = min(4 * radius, 1e12), min(1.0, 2 * damping)
            else:
                radius, damping = np.abs(shift).max() / 4, damping / 2
            if fit.log_mass > 1 / np.finfo(float).eps:
                raise ImproperError(np.abs(fit.mean - point) > FARTHEST * first_size)
            _require_bounded(fit.factor, first_size)
        return fit

    def find_others(self, start: Floats) -> Iterator[ScoredPoints]:
        """Searches from far and wide, again and again until no new mode turns up."""
        for _ in range(MOST_SEARCHES):
            self.is_complete = not (yield from self._search(self._search_starts(start)))
            if self.is_complete or len(self.components) > MOST_MODES:
                break

    def _search(self, starts: Floats) -> Generator[ScoredPoints, None, bool]:
        """Ascends from the starts, and fits those that end apart from the known modes.

        Returns whether that has added a mode.
        """
        heaviest, found, failures = self.components[0], False, 0
        points = ascend(self._target, starts, heaviest.factor)
        candidates = self._is_smooth(points, heaviest.factor / 100)
        candidates &= np.isfinite(points.log_density)
        for mode in self.components:
            candidates = self._separated(points, candidates, mode.mean)
        while candidates.any() and failures < MOST_FAILURES and len(self.components) <= MOST_MODES:
            best = points.x[np.where(candidates, points.log_density, -np.inf).argmax()]
            candidates = self._separated(points, candidates, best)
            fit = yield from self._fit(best, heaviest.factor / 10)
            failures += 1
            if self._add(fit):
                candidates, found, failures = self._separated(points, candidates, fit.mean), True, 0
        return found

    def _search_starts(self, start: Floats) -> Floats:
        """Draws points at all distances, and where a symmetry would take a known mode."""
        rng, (size, dim) = self._rng, self._z.shape
        given = start[rng.permutation(len(start))[:size]]
        # Together they fill one block of evaluations, unless the user's points are many.
        count = max(size - len(given), size // 2) // 4
        rows = np.arange(count)
        means = np.array([mode.mean for mode in self.components])
        means = means[rng.integers(len(means), size=count)]
        distances = np.geomspace(2, FARTHEST, count)[:, None]
        around = self.components[0].place(distances * rng.standard_normal((count, dim)))
        # The data may not fix some signs, from one of them up to all.
        flip_chances = np.geomspace(0.5 / dim, 2, count)[:, None]
        mirrored = np.where(rng.random((count, dim)) < flip_chances, -means, means)
        # The data may not fix labels, so two coordinates change places.
        swapped, (first, second) = means.copy(), rng.integers(dim, size=(2, count))
        swapped[rows, first], swapped[rows, second] = means[rows, second], means[rows, first]
        sizes = np.maximum(np.abs(means), np.abs(start).max(0))
        wide = sizes * np.geomspace(0.1, 3, count)[:, None] * rng.standard_normal((count, dim))
        return np.r_[around, mirrored, swapped, wide, given]

    def _evaluate(self, mean: Floats, factor: Floats) -> tuple[Component, ScoredPoints]:
        """Returns a Gaussian with its evidence lower bound as the log mass, and its points."""
        points = self._target(mean + self._z @ factor.T)
        log_mass = points.log_density.mean() + np.linalg.slogdet(factor)[1]
        return Component(mean, factor, log_mass), points

    def _add(self, new: Component) -> bool:
        """Keeps the Gaussian if it covers a new mode with enough mass, and tells whether it did."""
        offsets = ([new.standardise(c.mean), c.standardise(new.mean)] for c in self.components)
        is_known = any(np.linalg.norm(both, axis=1).max() < 1 for both in offsets)
        if is_known or not np.isfinite(new.log_mass):
            return False
        if self._is_smooth(self._evaluate(new.mean, new.factor)[1], new.factor / 4).mean() < 0.5:
            return False
        ranked = sorted([*self.components, new], key=lambda fit: -fit.log_mass)
        least = ranked[0].log_mass - NEGLIGIBLE_LOG_MASS
        self.components = [fit for fit in ranked if fit.log_mass > least]
        return new.log_mass > least

    def _is_smooth(self, points: ScoredPoints, factor: Floats) -> np.ndarray:
        """Tells whether a short step from each point changes the log density as scores predict.

        Far out, a formula such as a difference of `gammaln` gives only rounding errors, which
        can tower over the true modes. A step out of the support proves nothing.
        """
        step = self._rng.standard_normal(points.x.shape) @ factor.T
        moved = self._target(points.x + step)
        rise = moved.log_density - points.log_density
        predicted = ((points.score + moved.score) * step).sum(1) / 2
        return np.isinf(rise) | (np.abs(rise - predicted) < 0.5 + np.abs(rise) / 4)

    def _separated(self, points: ScoredPoints, among: np.ndarray, top: Floats) -> np.ndarray:
        """Narrows the mask `among` to the points that a dip in the density parts from `top`."""
        if not among.any():
            return among
        shares = np.array([0.25, 0.5, 0.75])[:, None, None]
        way = (top + shares * (points.x[among] - top)).reshape(-1, len(top))
        heights = self._target(np.r_[top[None], way]).log_density
        ends, separated = np.minimum(points.log_density[among], heights[0]), among.copy()
        separated[among] = heights[1:].reshape(len(shares), -1).min(0) < ends - 0.1
        return separated


def _require_bounded(factor: Floats, first_size: Floats) -> None:
    """Refuses a Gaussian that spreads without limit, along a coordinate or along a ridge."""
    size = np.linalg.norm(factor, axis=1)
    if (size > MOST_GROWTH * first_size).any():
        raise ImproperError(size > np.sqrt(MOST_GROWTH) * first_size)
    if np.linalg.cond(factor / size[:, None]) > MOST_ASPECT:
        axes, lengths, _ = np.linalg.svd(factor / size[:, None])
        raise ImproperError(np.abs(axes[:, lengths < lengths[0] / MOST_ASPECT**0.5]).max(1) > 1e-3)
