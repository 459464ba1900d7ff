"""Finds the target's modes, and fits a Gaussian to each."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.sampling.approximation.component import Component
from driftwell.sampling.approximation.whitening import Whitening
from driftwell.sampling.search.ascent import ascend
from driftwell.sampling.search.gaussian_fit import (
    FEW_DIMENSIONS,
    CollapseError,
    GaussianFit,
    GaussianFitter,
    ImproperError,
)

# Every move of the chains visits each mode's Gaussian, so their number is bounded.
MOST_MODES, MOST_SEARCHES = 32, 24
# A search ends after this many fits in a row that lead to no new mode.
MOST_FAILURES = 3
# It ends, too, once so many gradients have gone into fits that found no limit to the mass.
MOST_WASTED = 60_000
# A mode with this much less log mass than the largest would hold no particle.
NEGLIGIBLE_LOG_MASS = 12.0
# Searches start up to this many standard deviations from the heaviest mode.
FARTHEST = 1e4
# A Gaussian blurs many peaks into one if the scores are so many times steeper than its own.
BLURRED_STEEPNESS = 3.0


class NoSupportError(ValueError):
    """No point was found at which the target has any density."""


class ModeFinder:
    """Searches for modes. Its methods yield their Gaussians' points, to show the progress.

    `components` holds a Gaussian for each known mode, the heaviest first. `is_complete` tells
    whether the last search found nothing new. `unbounded` describes a place with infinite mass,
    which is no mode, if one has been found.
    """

    def __init__(self, target: LogDensity, rng: Rng) -> None:
        self._target, self._rng, self._fitter = target, rng, GaussianFitter(target, rng)
        self._size = 128 if target.dim <= FEW_DIMENSIONS else 32
        self._peaks: dict[float, Floats] = {}
        self._wasted, self._steepness = 0, 0.0
        self._fits: list[Component] = []
        self.is_complete = False
        self.unbounded: ImproperError | None = None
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
        for row in np.argsort(-heights)[: np.isfinite(heights).sum()]:
            sizes = np.where(points[row], np.abs(points[row]), 1.0)
            widths = np.where(np.ptp(points, axis=0), points.std(0), sizes)
            fit = yield from self._fit_near(points[row], widths)
            # Only a collapse is local, so that another start may find a mode.
            if fit or self._wasted > MOST_WASTED or not isinstance(self.unbounded, CollapseError):
                break
        if fit is None:
            assert self.unbounded is not None
            raise self.unbounded
        if not np.isfinite(fit.component.log_mass):
            raise ValueError("log_density must be finite around the start: start in its support")
        self._keep(fit)

    def find_others(self, start: Floats) -> Iterator[ScoredPoints]:
        """Searches from far and wide, again and again until no new mode turns up."""
        for _ in range(MOST_SEARCHES):
            is_rugged = self._is_rugged()
            # A new mode may have mirror images.
            starts = self._between_peaks() if self.is_complete else self._far_and_wide(start)
            self.is_complete = not (yield from self._search(starts, is_choosy=is_rugged))
            is_in_vain = len(self.components) > MOST_MODES or self._wasted > MOST_WASTED
            if is_in_vain or (self.is_complete and not self._is_rugged()):
                break

    def outweighs(self, point: Floats) -> Generator[ScoredPoints, None, bool]:
        """Fits a Gaussian near a point, and tells whether it makes every known mode negligible."""
        least = self.components[0].log_mass + NEGLIGIBLE_LOG_MASS
        fit = yield from self._fit_near(point, self._steps.scales)
        return fit is not None and fit.component.log_mass > least and self._add(fit)

    def _is_rugged(self) -> bool:
        """Tells whether there are so many peaks that one fruitless search proves little."""
        return len(self._fits) > 2 or self._steepness > BLURRED_STEEPNESS

    def _search(self, starts: Floats, is_choosy: bool) -> Generator[ScoredPoints, None, bool]:
        """Ascends from the starts, and fits those that end apart from the known modes.

        Returns whether that has added a mode. A choosy search passes over low peaks.
        """
        whitening, found, failures = self._steps, False, 0
        points, arrived = ascend(self._target, starts, whitening)
        candidates = self._is_smooth(points, whitening.scaled(1 / 100))
        candidates &= np.isfinite(points.log_density)
        for mode in self.components:
            candidates = self._separated(points, candidates, mode.mean)
        peaks = candidates & arrived
        self._peaks |= zip(points.log_density[peaks].round(1), points.x[peaks], strict=True)
        while failures < MOST_FAILURES and len(self.components) <= MOST_MODES:
            if is_choosy:
                heaviest = self.components[0]
                height = heaviest.log_mass - heaviest.whitening.log_volume
                candidates &= points.log_density > height - NEGLIGIBLE_LOG_MASS
            if not candidates.any():
                break
            best = points.x[np.where(candidates, points.log_density, -np.inf).argmax()]
            candidates = self._separated(points, candidates, best)
            if (fit := (yield from self._fit_near(best, whitening.scales))) is None:
                # Ascents into a place with unlimited mass end highest, and never arrive.
                candidates &= arrived & (self._wasted <= MOST_WASTED)
                continue
            failures += 1
            if self._add(fit):
                candidates = self._separated(points, candidates, fit.component.mean)
                found, failures = True, 0
        return found

    def _fit_near(
        self, point: Floats, widths: Floats
    ) -> Generator[ScoredPoints, None, GaussianFit | None]:
        began = self._target.evaluations
        try:
            return (yield from self._fitter.fit(point, widths))
        except ImproperError as error:
            self._wasted += self._target.evaluations - began
            # Far out, rounding can leave a fit with nothing to hold on to, and with no mass.
            if all(error.log_mass > mode.log_mass for mode in self.components):
                self.unbounded = error
            return None

    def _far_and_wide(self, start: Floats) -> Floats:
        """Draws points at all distances, and where a symmetry would take a known mode."""
        rng, dim = self._rng, self._target.dim
        given = start[rng.permutation(len(start))[: self._size // 2]]
        count = (self._size - len(given)) // 4
        rows = np.arange(count)
        means = np.array([mode.mean for mode in self.components])
        means = means[rng.integers(len(means), size=count)]
        distances = np.geomspace(2, FARTHEST, count)[:, None]
        around = self.components[0].place(distances * rng.standard_normal((count, dim))).x
        # The data may not fix some signs, from one of them up to all.
        flip_chances = np.geomspace(0.5 / dim, 2, count)[:, None]
        mirrored = np.where(rng.random((count, dim)) < flip_chances, -means, means)
        # The data may not fix labels, so two coordinates change places.
        swapped, (first, second) = means.copy(), rng.integers(dim, size=(2, count))
        swapped[rows, first], swapped[rows, second] = means[rows, second], means[rows, first]
        sizes = np.maximum(np.abs(means), np.abs(start).max(0))
        wide = sizes * np.geomspace(0.1, 3, count)[:, None] * rng.standard_normal((count, dim))
        return np.r_[self._near_heaviest(count), around, mirrored, swapped, wide, given]

    def _near_heaviest(self, count: int) -> Floats:
        return self.components[0].place(self._rng.standard_normal((count, self._target.dim))).x

    def _between_peaks(self) -> Floats:
        """Steps from known peaks along their differences, as differential evolution does."""
        highest = [self._peaks[height] for height in sorted(self._peaks)[-MOST_MODES:]]
        peaks = np.array([*highest, *self._near_heaviest(len(highest) // 4 + 4)])
        base, head, tail = peaks[self._rng.integers(len(peaks), size=(3, self._size))]
        return base + self._rng.random((self._size, 1)) * (head - tail)

    def _add(self, fit: GaussianFit) -> bool:
        """Keeps the Gaussian if it covers a new mode with enough mass, and tells whether it did."""
        new = fit.component
        if not np.isfinite(new.log_mass) or any(_overlap(new, old) for old in self._fits):
            return False
        if self._is_smooth(fit.points, new.whitening.scaled(1 / 4)).mean() < 0.5:
            return False
        return self._keep(fit)

    def _keep(self, fit: GaussianFit) -> bool:
        self._fits.append(new := fit.component)
        ranked = sorted(self._fits, key=lambda mode: -mode.log_mass)
        if ranked[0] is new:
            steepness = np.sqrt(np.mean(new.whitening.whiten_score(fit.points.score) ** 2, axis=0))
            self._steepness = float(steepness.max())
            # Ascents take steps as short as the peaks are narrow.
            scales = new.whitening.scales / np.maximum(steepness, 1)
            self._steps = replace(new.whitening, scales=scales)
        least = ranked[0].log_mass - NEGLIGIBLE_LOG_MASS
        self.components = [mode for mode in ranked if mode.log_mass > least]
        return new.log_mass > least

    def _is_smooth(self, points: ScoredPoints, whitening: Whitening) -> np.ndarray:
        """Tells whether a short step from each point changes the log density as scores predict.

        Far out, a formula such as a difference of `gammaln` gives only rounding errors, which
        can tower over the true modes. A step out of the support proves nothing.
        """
        step = whitening.colour(self._rng.standard_normal(points.x.shape))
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


def _overlap(one: Component, other: Component) -> bool:
    """Tells whether two Gaussians cover the same mode.

    A diagonal one is far narrower than the target along a correlation, and its fit is rough, so
    the distance that it allows grows with the dimension.
    """
    offsets = [a.standardise(b.mean[None])[0] for a, b in ((one, other), (other, one))]
    dim = len(one.mean)
    return bool(np.linalg.norm(offsets, axis=-1).max() < (1 if dim <= FEW_DIMENSIONS else dim**0.5))
