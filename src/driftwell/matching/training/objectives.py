"""Losses at one instant. Each is E|v - f|^2 with the law frozen, up to a constant."""

import jax
import jax.numpy as jnp

from driftwell.core.arrays import Array, Scalar
from driftwell.equations import diffusion
from driftwell.equations.base import Equation, LawOnPoints
from driftwell.matching.frame import AffineMap, PathPoints
from driftwell.matching.networks.field import InvertibleField, divergence_of
from driftwell.matching.paths.residual import LawSamples, target_at
from driftwell.matching.paths.window import Window

# A local time, the frame's map then, the points of the paths there in z, and the mean field.
Instant = tuple[Scalar, AffineMap, PathPoints, LawSamples]


def carried_score(equation: Equation, window: Window, weights: Array, at: Instant) -> Array:
    """Matches against the score that each path carries, whose noise vanishes at the solution.

    Where the flow shears for long, that score grows rough. Stein's identity
    E[u . score + div u] = 0 then serves as a control variate: its share rises from 0 to 1 with
    the roughness, and turns this loss into integration by parts without moving its minimum.
    """
    s, affine, points, law = at
    z = points.position
    target = target_at(equation, affine, points, law)
    if target.metric.ndim == 2:
        coupling = jnp.diag((target.metric * target.diffusivity).mean(0))
    else:
        coupling = (target.metric @ target.diffusivity).mean(0)
    coupling = affine.scale.T @ coupling @ affine.inverse.T
    if window.domain.has_walls:
        # The identity needs a field that does not cross the walls.
        coupling = jnp.diag(jnp.diag(coupling))
    mix = None if isinstance(window.field, InvertibleField) else coupling
    rate, divergence = window.rate(s, z, mix)
    energy = (weights * target.energy(affine.velocity(z, rate) - target.velocity)).mean()

    signal = target.energy(diffusion.multiply(target.diffusivity, target.score))
    typical = jnp.exp(jnp.log(signal + 1e-30).mean())
    share = jax.lax.stop_gradient(energy / (energy + typical))
    stein = ((rate if mix is None else rate @ mix) * points.score).sum(1) + divergence
    return energy - share * (weights * stein).mean() / 2


def by_parts(equation: Equation, window: Window, weights: Array, at: Instant) -> Array:
    """Needs no score, since E[v . D score] = -E[div(D v)]. As published, it has no metric."""
    s, affine, points, law = at
    z = points.position
    scoreless = LawOnPoints(jnp.zeros(len(z)), jnp.zeros_like(z), *law)

    def flux(points: Array) -> Array:
        spread = equation.diffusivity(affine.time, affine(points), scoreless)
        velocity = affine.velocity(points, window.rate(s, points)[0])
        return diffusion.multiply(spread, velocity) @ affine.inverse.T

    drift = equation.velocity(affine.time, affine(z), scoreless)
    miss = affine.velocity(z, window.rate(s, z)[0]) - drift
    loss = (miss**2).sum(1) - 2 * divergence_of(flux, z)[1]
    return (weights * loss).mean() * affine.dt_ds**2 / (affine.scale**2).sum()


OBJECTIVES = {"score": carried_score, "by_parts": by_parts}
