"""Fits a steady log density that is a quadratic form plus functions of single projections.

Their weights enter it linearly, so a few Gauss-Newton steps find the least residual. The
projections are those along which the drift bends. For many systems in equilibrium, stirred or
not, that leaves next to no error in any dimension.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import linalg

from driftwell.core.arrays import Array, Floats, Rng, slices
from driftwell.core.compiled import Compiled
from driftwell.core.devices import in_blocks
from driftwell.equations.diffusion import as_matrices
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching.density.frame import DensityFrame
from driftwell.matching.density.network import (
    TIME_TERMS,
    Perceptron,
    activation_derivatives,
)
from driftwell.matching.density.paths import BLOCK
from driftwell.matching.density.window import DensityWindow
from driftwell.matching.steady.directions import TRIALS, bending_directions, jacobians_in_z

# Each projection has so many units, whose centres span its points. They are this many apart.
UNITS, SPACING = 10, 1.0
MOST_PROJECTIONS = 100
# The fit takes this many points for each weight, and at least that many.
POINTS_PER_WEIGHT, LEAST_POINTS = 4, 8_192
MOST_STEPS, LEAST_GAIN, ROWS_AT_ONCE = 24, 0.1, 2_048
# Steps are damped by this share of the Gauss-Newton matrix's diagonal, at first and at least.
FIRST_DAMPING, LEAST_DAMPING = 1e-3, 1e-9
MATCHING_DAMPING = 1e-4


class _Operator(NamedTuple):
    """The residual at points z is source + drift . grad g - tr(D Hess g) - grad g . D grad g."""

    z: Floats
    source: Floats
    drift: Floats
    diffusion: Floats


class _Fit(NamedTuple):
    """g = pull . z - z . precision z / 2 + heights . activation(z @ slopes + offsets)."""

    slopes: Floats
    offsets: Floats
    heights: Floats
    pull: Floats
    precision: Floats

    def residuals(self, at: _Operator) -> tuple[Floats, Floats, Array, Floats]:
        """Also returns the linearised drift, and the units' slopes and weighted curvatures."""
        first, second = activation_derivatives(at.z @ self.slopes + self.offsets)
        score = self.pull - at.z @ self.precision + (first * self.heights) @ self.slopes.T
        second = second * ((at.diffusion @ self.slopes) * self.slopes).sum(1)
        spreading = (at.diffusion @ score[:, :, None])[:, :, 0]
        curvature = second @ self.heights - (at.diffusion * self.precision).sum((1, 2))
        residuals = at.source + ((at.drift - spreading) * score).sum(1) - curvature
        return residuals, at.drift - 2 * spreading, first, second

    def jacobian(self, at: _Operator) -> tuple[Floats, Floats]:
        """Returns the residuals, and their slopes in the weights as `moved` orders them."""
        (residuals, drift, first, second), (i, j) = (
            self.residuals(at),
            np.triu_indices(len(self.pull)),
        )
        pairs = 2 * at.diffusion[:, i, j] - drift[:, i] * at.z[:, j] - drift[:, j] * at.z[:, i]
        return residuals, np.c_[(drift @ self.slopes) * first - second, drift, pairs]

    def moved(self, step: Floats) -> _Fit:
        heights, pull, pairs = np.split(step, np.cumsum([len(self.heights), len(self.pull)]))
        upper = np.zeros(self.precision.shape)
        upper[np.triu_indices(len(pull))] = pairs
        changed = self.heights + heights, self.pull + pull, self.precision + upper + upper.T
        return _Fit(self.slopes, self.offsets, *changed)


def points_needed(dim: int) -> int:
    weights = dim * (dim + 3) // 2 + UNITS * min(TRIALS * dim, max(dim, 32))
    return max(LEAST_POINTS, POINTS_PER_WEIGHT * weights)


def ridge_fit(
    equation: DriftDiffusion,
    plain: DensityWindow,
    x: Floats,
    must_stop: Callable[[], bool],
    rng: Rng,
) -> DensityWindow:
    """Takes points x of the steady law, and a window whose frame whitens them."""
    mean, whitener, level = plain.frame.at(1.0)
    directions = bending_directions(jacobians_in_z(equation, 0.0, x, whitener), rng)
    directions = directions[:MOST_PROJECTIONS] if len(directions) else np.eye(equation.dim)[:1]
    blocks = []
    for rows in slices(len(x), ROWS_AT_ONCE):
        drift, source, noise = in_blocks(partial(_coefficients, equation), x[rows], BLOCK)
        noise = noise if equation.diffusion.depends_on_state else noise[:1]
        z = (x[rows] - mean) @ whitener
        blocks.append(_Operator(z, source, drift @ whitener, whitener.T @ noise @ whitener))
    first = _score_matched(directions, (x - mean) @ whitener)
    fit = _trained(first, blocks, must_stop)
    # The residual also vanishes for laws that draw mass from afar. Its mean is a Fisher divergence.
    before, after = (np.concatenate([f.residuals(b)[0] for b in blocks]) for f in (first, fit))
    if abs(after.mean()) > abs(before.mean()) + 2 * before.std() / np.sqrt(len(x)):
        fit = first

    # The frame takes over the quadratic form.
    factor = np.linalg.cholesky(fit.precision)
    centre = linalg.cho_solve((factor, True), fit.pull)
    layer = np.r_[
        np.linalg.solve(factor, fit.slopes), [0 * fit.offsets, centre @ fit.slopes + fit.offsets]
    ]
    output = np.outer(np.r_[fit.heights, 0], np.eye(TIME_TERMS)[0])
    network = Perceptron([layer.astype(np.float32)], [output.astype(np.float32)])
    frame = DensityFrame.at_rest(
        mean + np.linalg.solve(whitener.T, centre), whitener @ factor, level
    )
    window = plain._replace(frame=frame, network=network)
    gap = np.median(plain.host_log_density(1.0, x) - window.host_log_density(1.0, x))
    return window._replace(frame=frame.raised(gap, gap))


def _score_matched(directions: Floats, z: Floats) -> _Fit:
    """Spreads units over each projection, and fits them to whitened points by score matching.

    That is a linear problem, from which the best quadratic form has been eliminated.
    """
    values, places = z @ directions.T, SPACING * (np.arange(UNITS) - (UNITS - 1) / 2)
    gains = np.ptp(places) / np.ptp(values, axis=0)
    offsets = (places - (gains * (values.min(0) + values.max(0)) / 2)[:, None]).ravel()
    slopes = (gains[:, None] * directions).repeat(UNITS, 0).T
    first, second = activation_derivatives(z @ slopes + offsets)
    moments, angles = z.T @ first / len(z), slopes.T @ slopes
    mixed = slopes.T @ moments
    gram = angles * (np.cov(first.T, bias=True) - moments.T @ moments / 2) - mixed * mixed.T / 2
    right, damping = np.diag(mixed) - np.diag(angles) * second.mean(0), MATCHING_DAMPING
    while True:
        heights = np.linalg.solve(gram + damping * np.diag(np.diag(angles)), right)
        bend = slopes * heights @ moments.T
        precision, damping = np.eye(len(bend)) + (bend + bend.T) / 2, 4 * damping
        if np.linalg.eigvalsh(precision)[0] > 0.3:
            return _Fit(slopes, offsets, heights, -slopes @ (heights * first.mean(0)), precision)


def _trained(fit: _Fit, blocks: list[_Operator], must_stop: Callable[[], bool]) -> _Fit:
    """Takes Levenberg and Marquardt's steps. None may leave a density that has no finite mass."""
    damping = FIRST_DAMPING
    for _ in range(MOST_STEPS):
        gram, gradient, loss = 0.0, 0.0, 0.0
        for block in blocks:
            residuals, jacobian = fit.jacobian(block)
            gram, gradient = gram + jacobian.T @ jacobian, gradient + residuals @ jacobian
            loss += residuals @ residuals
        sizes = np.sqrt(np.diag(gram)) + 1e-300
        gram = gram / sizes / sizes[:, None]
        while True:
            if damping > 1e3 or must_stop():
                return fit
            factor = linalg.cho_factor(gram + damping * np.eye(len(gram)))
            trial = fit.moved(-linalg.cho_solve(factor, gradient / sizes) / sizes)
            if np.linalg.eigvalsh(trial.precision)[0] > 1e-2:
                reached = sum((trial.residuals(block)[0] ** 2).sum() for block in blocks)
                if reached < loss:
                    break
            damping *= 10
        fit = trial
        if reached > (1 - LEAST_GAIN) * loss and damping < FIRST_DAMPING / 100:
            break
        damping = max(damping / 30, LEAST_DAMPING)
    return fit


@Compiled
def _coefficients(equation: DriftDiffusion, x: Array) -> tuple[Array, Array, Array]:
    """Returns b - 2 div D, the divergence of b - div D, and D."""
    slopes = jax.vmap(jax.jacfwd(lambda point: equation.net_drift(0.0, point[None])[0]))(x)
    drift = equation.drift(0.0, x) - 2 * equation.diffusion.divergence(0.0, x)
    noise = as_matrices(equation.diffusion(0.0, x)) + 0 * slopes
    return drift, slopes.trace(axis1=1, axis2=2), noise
