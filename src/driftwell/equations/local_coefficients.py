"""The drift and the diffusion that any equation has near the points of its start."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, to_host
from driftwell.equations.base import Equation, LawOnPoints
from driftwell.equations.diffusion import as_matrices


class Coefficients(NamedTuple):
    """The Ito drift and the diffusion matrix at n points, with their Jacobians in x."""

    drift: Floats
    drift_slope: Floats
    diffusion: Floats
    diffusion_slope: Floats


def time_scale_of(equation: Equation) -> float:
    """Returns about the time in which the start changes much, or t1 if nothing tells."""
    x = equation.domain.fold(equation.initial.draw(np.random.default_rng(0), 256))
    box = equation.domain.high - equation.domain.low
    sizes = np.minimum(box, np.where(x.std(0), 4 * x.std(0), np.inf))
    local = local_coefficients(
        equation, x, np.full(len(x), -np.log(np.nan_to_num(sizes, posinf=1)).sum())
    )
    rate = np.abs(np.linalg.eigvals(local.drift_slope)).max(1).mean()
    lengths = np.where(np.isfinite(box), box, sizes) / np.pi
    rate = rate or (np.einsum("nii->i", local.diffusion) / len(x) / lengths**2).max()
    return 1 / rate if rate else equation.t1


def local_coefficients(
    equation: Equation,
    x: Floats,
    log_density: Floats,
    weights: Floats | None = None,
    slopes: int = 512,
) -> Coefficients:
    """Evaluates the coefficients at time 0, and their Jacobians at the first `slopes` points."""
    samples = x[:512], np.full(len(x[:512]), 1 / len(x[:512])) if weights is None else weights
    at = partial(coefficients_at, equation, np.float64(0))
    (drift_slope, diffusion_slope), values = to_host(
        at(x[:slopes], log_density[:slopes], samples, True)
    )
    drift, diffusion = values if len(x) <= slopes else to_host(at(x, log_density, samples, False))
    if not np.isfinite(drift_slope).all():
        drift_slope = np.zeros_like(drift_slope)
    return Coefficients(
        drift, drift_slope, diffusion, np.nan_to_num(diffusion_slope, posinf=0, neginf=0)
    )


def _at_points(
    equation: Equation,
    t: Scalar,
    x: Array,
    log_density: Array,
    samples: tuple[Array, Array],
    slopes: bool,
) -> Any:
    """Returns the drift and the diffusion, and with `slopes` their Jacobians before them."""

    def coefficients(point: Array, log_density: Array) -> tuple[Array, Array]:
        law = LawOnPoints(log_density[None], jnp.zeros_like(point)[None], *samples)

        def diffusion(y: Array) -> Array:
            return as_matrices(equation.diffusivity(t, y[None], law))[0]

        drift = equation.velocity(t, point[None], law)[0]
        return drift + jnp.einsum("ijj->i", jax.jacfwd(diffusion)(point)), diffusion(point)

    with_slopes = jax.jacfwd(lambda *point: (coefficients(*point),) * 2, has_aux=True)
    return jax.vmap(with_slopes if slopes else coefficients)(x, log_density)


coefficients_at = jax.jit(_at_points, static_argnames=("slopes",))
