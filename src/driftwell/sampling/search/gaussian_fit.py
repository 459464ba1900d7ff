"""Fits a Gaussian to the target near a point, by raising the evidence lower bound (ELBO)."""

from collections import deque
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.core.errors import SolveError
from driftwell.core.quadrature import balanced
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.sampling.approximation.component import Component
from driftwell.sampling.approximation.whitening import Whitening

# Up to this dimension the Gaussian has a full covariance, and above it a diagonal one.
FEW_DIMENSIONS = 32
FULL_PAIRS, DIAGONAL_PAIRS = 64, 8
FIRST_WIDTH, MOST_ATTEMPTS = 1e-3, 3
# A fit is done when its next step promises less than this gain in log mass.
MOST_STEPS, SETTLED_GAIN = 150, 2e-3
# A Gaussian that has grown this much, or is this much longer than wide, would never stop.
MOST_GROWTH, MOST_ASPECT = 1e30, 1e11
# A width under this share of its coordinate's size is about to be lost in rounding.
LEAST_WIDTH = 1e-12


class ImproperError(SolveError):
    """The target's mass is infinite. `coordinates` marks those along which it is.

    `log_mass` is how much had been found when the fit was given up.
    """

    def __init__(self, coordinates: np.ndarray, log_mass: float) -> None:
        super().__init__("the density has no finite mass")
        self.coordinates, self.log_mass = coordinates, log_mass

    def cause(self, labels: np.ndarray) -> str:
        """Says what is wrong, with the coordinates named by their `labels`."""
        return self._cause(f"{', '.join(labels[self.coordinates]):.200}")

    def _cause(self, names: str) -> str:
        return f"nothing holds {names} in place. Add a prior, or remove a redundant parameter"


class CollapseError(ImproperError):
    """The mass grows without limit towards a point, as when a scale shrinks onto tied data."""

    def _cause(self, names: str) -> str:
        return (
            f"the mass grows without limit as it narrows along {names}. A scale that shrinks onto "
            "tied data is the usual cause: bound it away from zero, or treat the ties as censored"
        )


class GaussianFit(NamedTuple):
    """Holds a Gaussian, whose log mass is its ELBO, and the points that stand for it."""

    component: Component
    points: ScoredPoints


Fitting = Generator[ScoredPoints, None, GaussianFit]
# This also tells whether the fit has settled.
Attempt = Generator[ScoredPoints, None, tuple[GaussianFit, bool]]


class GaussianFitter:
    """Takes the ELBO on fixed points, so that a fit is a problem of plain optimisation."""

    def __init__(self, target: LogDensity, rng: Rng) -> None:
        self._target, half = target, rng.standard_normal((DIAGONAL_PAIRS, target.dim))
        self._few = np.r_[half, -half] / np.sqrt(np.mean(half**2, axis=0))
        if target.dim <= FEW_DIMENSIONS:
            self._many = balanced(rng.standard_normal((FULL_PAIRS, target.dim)))

    def fit(self, point: Floats, widths: Floats) -> Fitting:
        """Fits a Gaussian from a guess of its widths, and yields its points now and then.

        A mode that is merely narrow lets the fit settle in the end. A collapse narrows it anew
        at every attempt.
        """
        for _ in range(MOST_ATTEMPTS):
            fit, is_settled = yield from self._attempt(point, widths)
            point, scales = fit.component.mean, fit.component.whitening.scales
            # Newton's steps may have widened it a little again.
            if not is_settled and (lost := _is_lost(fit, 30 * LEAST_WIDTH)).any():
                raise CollapseError(lost, fit.component.log_mass)
            if is_settled or not (collapsed := scales < FIRST_WIDTH * widths).any():
                return fit
            widths = scales
        raise CollapseError(collapsed, fit.component.log_mass)

    def _attempt(self, point: Floats, widths: Floats) -> Attempt:
        """Fits a diagonal Gaussian, and then in few dimensions a full one.

        It starts far narrower than `widths`, since a wide start would blur a sharp peak.
        """
        fit = self._within_support(point, widths * FIRST_WIDTH, self._few)
        for _ in range(MOST_STEPS):
            if (excess := 1 - self._gradient(fit)[1]).max() < 1.5:
                break
            narrower = fit.component.whitening.scales / excess.clip(1, 1 / FIRST_WIDTH)
            fit = self._within_support(point, narrower, self._few)
        if np.isfinite(fit.component.log_mass):
            fit = yield from self._quasi_newton(fit)
        if self._target.dim <= FEW_DIMENSIONS:
            mean, scales = fit.component.mean, fit.component.whitening.scales
            fit = self._within_support(mean, scales, self._many)
            if np.isfinite(fit.component.log_mass):
                return (yield from self._newton(fit))
        return fit, not _is_lost(fit).any()

    def _within_support(self, mean: Floats, scales: Floats, z: Floats) -> GaussianFit:
        for narrowing in 4.0 ** np.arange(30):
            if np.isfinite((fit := self._diagonal(mean, scales / narrowing, z)).component.log_mass):
                break
        return fit

    def _diagonal(self, mean: Floats, scales: Floats, z: Floats) -> GaussianFit:
        points = self._target(mean + scales * z)
        log_mass = points.log_density.mean() + np.log(scales).sum()
        return GaussianFit(Component(mean, Whitening.diagonal(scales), log_mass), points)

    def _newton(self, first: GaussianFit) -> Attempt:
        """Moves a Gaussian with a full covariance, by Newton steps in a trust region."""
        fit, radius, damping, identity = first, 3.0, 1.0, np.eye(self._target.dim)
        factor = first.component.whitening.colour(identity).T
        log_mass, mean, points = first.component.log_mass, first.component.mean, first.points
        promised, met_edge = 0.0, False
        for _ in range(MOST_STEPS):
            yield points
            # By Stein's identity, these are the mean gradient and the mean Hessian.
            scores = points.score @ factor
            hessian = -scores.T @ self._many / len(scores)
            if not np.isfinite(hessian).all():
                break
            curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
            gradient, stretch = scores.mean(0) @ axes, np.clip(curvatures, 1 / 9, 100) ** -0.5
            shift = gradient / (np.abs(curvatures) + 1e-12)
            promised = gradient @ shift / 2 + (np.log(stretch) ** 2).sum()
            if promised < SETTLED_GAIN or (damping < 0.01 and radius < 0.1):
                break
            shift = shift.clip(-radius, radius)
            moved = mean + factor @ (axes @ shift)
            turned = factor @ (axes * stretch**damping) @ axes.T
            trial = self._target(moved + self._many @ turned.T)
            if (gained := trial.log_density.mean() + np.linalg.slogdet(turned)[1]) > log_mass:
                log_mass, mean, factor, points = gained, moved, turned, trial
                radius, damping = min(4 * radius, 1e12), min(1.0, 2 * damping)
                fit = GaussianFit(Component(mean, Whitening.of_factor(factor), log_mass), points)
                _require_bounded(fit.component, first.component)
                if _is_sinking(fit, first):
                    break
            else:
                radius, damping = np.abs(shift).max() / 4, damping / 2
                met_edge |= not np.isfinite(gained)
        # At the support's edge no step succeeds, whatever it promises.
        return fit, promised < 1 or met_edge

    def _quasi_newton(self, first: GaussianFit) -> Fitting:
        """Moves the mean and the log scales of a diagonal Gaussian, by L-BFGS steps."""
        fit, length, gradient = first, 1.0, self._gradient(first)
        history: deque[tuple[Floats, Floats]] = deque(maxlen=20)
        gains: deque[float] = deque(maxlen=8)
        for count in range(2 * MOST_STEPS):
            if count % 16 == 0:
                yield fit.points
            mean, scales = fit.component.mean, fit.component.whitening.scales
            # At the optimum, the scales give the curvatures. Until then, steeper scores say more.
            slack = np.maximum(1 - gradient[1], 1)
            step = _lbfgs_step(gradient, history, np.array([1 / slack, 0.5 / slack]))
            step *= length / max(1, np.abs(step[1]).max())
            trial = self._diagonal(mean + scales * step[0], scales * np.exp(step[1]), self._few)
            if (gain := trial.component.log_mass - fit.component.log_mass) > 0:
                change = gradient - (gradient := self._gradient(trial))
                if np.vdot(step, change) > 0:
                    history.append((step, change))
                fit, length = trial, 1.0
                gains.append(gain)
                _require_bounded(fit.component, first.component)
                if _is_sinking(fit, first):
                    break
            else:
                length /= 4
                if length < 0.01 and history:
                    length = 1.0
                    history.clear()
            if length < 1e-6 or (len(gains) == gains.maxlen and sum(gains) < 0.1):
                break
        return fit

    def _gradient(self, fit: GaussianFit) -> Floats:
        """Returns the ELBO's gradient (2, d), in the mean over the scales and in their logs."""
        scores, scales = fit.points.score, fit.component.whitening.scales
        return np.array([scores.mean(0) * scales, 1 + (scores * self._few).mean(0) * scales])


def _lbfgs_step(gradient: Floats, history: deque[tuple[Floats, Floats]], inverse: Floats) -> Floats:
    """Runs the two loops of L-BFGS, around a diagonal guess of the inverse curvature."""
    step, weights = gradient.copy(), []
    for moved, change in reversed(history):
        weights.append(np.vdot(moved, step) / np.vdot(moved, change))
        step -= weights[-1] * change
    step *= inverse
    if history:
        moved, change = history[-1]
        step *= min(np.vdot(moved, change) / np.vdot(change, inverse * change), 1)
    for (moved, change), weight in zip(history, reversed(weights), strict=True):
        step += moved * (weight - np.vdot(change, step) / np.vdot(moved, change))
    return step


def _is_lost(fit: GaussianFit, least: float = LEAST_WIDTH) -> np.ndarray:
    """Marks the coordinates whose width, with all others held, is under a share of their size."""
    whitening = fit.component.whitening
    steepness = np.sqrt(1 + whitening.axes**2 @ (whitening.stretches**-2.0 - 1))
    return whitening.scales / steepness < least * np.abs(fit.component.mean)


def _is_sinking(fit: GaussianFit, first: GaussianFit) -> bool:
    """Tells whether a width has shrunk so far that further steps would only meet rounding."""
    has_shrunk = fit.component.whitening.scales < first.component.whitening.scales
    return bool((_is_lost(fit) & has_shrunk).any())


def _require_bounded(fit: Component, first: Component) -> None:
    """Refuses a Gaussian that runs off or spreads without limit."""
    scales, stretches = fit.whitening.scales, fit.whitening.stretches
    growth = scales / first.whitening.scales
    if fit.log_mass > 1 / np.finfo(float).eps:
        loose = np.abs(fit.mean - first.mean) > 1e4 * first.whitening.scales / FIRST_WIDTH
    elif (growth > MOST_GROWTH).any():
        loose = growth > np.sqrt(MOST_GROWTH)
    elif len(stretches) and stretches[0] > MOST_ASPECT * stretches[-1]:
        thin = fit.whitening.axes[:, stretches < stretches[0] / MOST_ASPECT**0.5]
        loose = np.abs(thin).max(1) > 1e-3
    else:
        return
    raise ImproperError(loose, fit.log_mass)
