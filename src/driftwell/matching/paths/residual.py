"""The residual r = f - v between the velocity that the equation asks for and a flow's own.

Its energy, r^T D^-1 r / 4, bounds the rate at which the flow's KL divergence from the truth grows.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, stack, take, to_host
from driftwell.core.compiled import Compiled
from driftwell.equations import diffusion
from driftwell.equations.base import Equation, LawOnPoints
from driftwell.matching.frame import AffineMap, PathPoints
from driftwell.matching.paths.window import Window

# Along a direction with no noise a residual r is weighted as if D were this, in a window's own
# units. That gives 12 r^2, about the KL of the shift that r causes in a few windows.
DIFFUSION_FLOOR = 0.02
# In an estimate of the error, a path's energy counts in full up to about this size, and
# logarithmically beyond. A larger one comes from ripples in the score, which barely move mass.
SATURATION = 0.1


class LawSamples(NamedTuple):
    """Weighted points in x for an interaction to average over. Both are None if there is none."""

    samples: Any = None  # (m, d)
    weights: Any = None  # (m,)

    @staticmethod
    def of(positions: Array, component_weights: Array) -> LawSamples:
        """Pools equally many points of each component, given with shape (k, m, d)."""
        _, m, dim = positions.shape
        return LawSamples(positions.reshape(-1, dim), component_weights.repeat(m) / m)


class Target(NamedTuple):
    """The velocity f that the equation asks for at n points, and the metric D^-1 there."""

    velocity: Array
    diffusivity: Array
    metric: Array
    score: Array
    dt_ds: Scalar

    def energy(self, residual: Array) -> Array:
        """Returns r^T D^-1 r / 4 at each point, per unit of s."""
        return self.dt_ds / 4 * (residual * diffusion.multiply(self.metric, residual)).sum(1)


def target_at(equation: Equation, affine: AffineMap, points: PathPoints, law: LawSamples) -> Target:
    """Evaluates the equation at points that are given in z."""
    x, log_density, score = affine.to_x(points)
    given = affine.time, x, LawOnPoints(log_density, score, *law)
    diffusivity = equation.diffusivity(*given)
    conditional_variances = 1 / (affine.inverse**2).sum(0)
    metric = diffusion.inverse(diffusivity, DIFFUSION_FLOOR * conditional_variances / affine.dt_ds)
    return Target(equation.velocity(*given), diffusivity, metric, score, affine.dt_ds)


class Residual(NamedTuple):
    """The residual at n points, in a window's coordinates z and s."""

    rate: Array  # (n, d): what dz/ds lacks
    energy: Array  # (n,)
    bound_energy: Array  # (n,): with no floor under the diffusion, or NaN if there is no bound
    diffusivity: Array  # (d, d): its mean over the points


def residual_of(
    equation: Equation, affine: AffineMap, points: PathPoints, rate: Array, law: LawSamples
) -> Residual:
    """Evaluates the residual at points of one component, given in z, that move at dz/ds = rate."""
    target, z = target_at(equation, affine, points, law), points.position
    residual = target.velocity - affine.velocity(z, rate)
    bound_energy: Array = jnp.full(len(z), np.nan)
    if equation.has_bound:
        unfloored = diffusion.inverse(target.diffusivity, 0.0)
        bound_energy = target._replace(metric=unfloored).energy(residual)
    mean_diffusivity = diffusion.as_matrices(target.diffusivity.mean(0, keepdims=True))[0]
    return Residual(
        affine.dt_ds * residual @ affine.inverse.T,
        target.energy(residual),
        bound_energy,
        affine.dt_ds * affine.inverse @ mean_diffusivity @ affine.inverse.T,
    )


_residual = Compiled(residual_of)


@Compiled
def _rate(window: Window, s: Scalar, z: Array) -> Array:
    return window.rate(s, z)[0]


def residual_at(
    equation: Equation, window: Window, s: Scalar, points: PathPoints, law: LawSamples
) -> Residual:
    """Calls compiled code that serves windows with a field and without one."""
    z = points.position
    rate = np.zeros(z.shape) if window.field is None else np.asarray(_rate(window, s, z))
    return _residual(equation, to_host(window.map_at(s)), points, rate, law)


def residuals(
    equation: Equation,
    window: Window,
    local_times: Floats,
    points: PathPoints,
    laws: list[LawSamples],
) -> Residual:
    """Evaluates the residual at fixed z on the host. Leading axes run over times, components."""
    parts = [(window.component(k), take(points, k)) for k in range(len(points.position))]
    pairs = zip(map(np.float64, local_times), laws, strict=True)
    found = [[residual_at(equation, part, s, z, law) for part, z in parts] for s, law in pairs]
    return stack([stack(row) for row in to_host(found)])


def metric_of(diffusivity: Array, floor: float = DIFFUSION_FLOOR) -> Floats:
    """Returns the matrices M for which r^T M r is the energy, under a residual's diffusivity."""
    return np.linalg.inv(diffusivity + floor * np.eye(diffusivity.shape[-1])) / 4


def energy_of(rates: Array, diffusivity: Array) -> Array:
    """Returns the energy of each row of dz/ds, on the host."""
    return (rates @ metric_of(diffusivity) * rates).sum(-1)
