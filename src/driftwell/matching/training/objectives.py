"""Losses at one instant. Each is E|v - f|^2 with the law frozen, up to a constant."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from driftwell.core.arrays import Array
from driftwell.distributions.domains import Box
from driftwell.equations import diffusion
from driftwell.equations.base import Equation, Law
from driftwell.matching.frame import Cloud
from driftwell.matching.networks.field import InvertibleField, divergence_of
from driftwell.matching.paths.residual import Crowd, demand_at
from driftwell.matching.paths.window import Window

# Takes the cloud in z with its points' importance weights.
Objective = Callable[[Equation, Window, Array, Cloud, Array, Crowd], Array]


def carried_score(
    equation: Equation, window: Window, s: Array, cloud: Cloud, weights: Array, crowd: Crowd
) -> Array:
    """Matches against the score that each path carries, whose noise vanishes at the solution.

    Where the flow shears for long, that score grows rough. Stein's identity
    E[u . score + div u] = 0 then serves as a control variate: its share rises from 0 to 1 with
    the roughness, and turns this loss into integration by parts without moving its minimum.
    """
    z, pose = cloud.position, window.pose(s)
    demand = demand_at(equation, pose, cloud, crowd)
    if demand.weight.ndim == 2:
        coupling = jnp.diag((demand.weight * demand.diffusivity).mean(0))
    else:
        coupling = (demand.weight @ demand.diffusivity).mean(0)
    mix = pose.scale.T @ coupling @ pose.inverse.T
    if isinstance(window.domain, Box):
        # The identity needs a field that does not cross the walls.
        mix = jnp.diag(jnp.diag(mix))
    if isinstance(window.field, InvertibleField):
        mix = None
    rate, divergence = window.rate(s, z, mix)
    energy = (weights * demand.energy(pose.velocity(z, rate) - demand.velocity)).mean()

    signal = demand.energy(diffusion.multiply(demand.diffusivity, demand.law.score))
    typical = jnp.exp(jnp.log(signal + 1e-30).mean())
    share = jax.lax.stop_gradient(energy / (energy + typical))
    stein = ((rate if mix is None else rate @ mix) * cloud.score).sum(1) + divergence
    return energy - share * (weights * stein).mean() / 2


def by_parts(
    equation: Equation, window: Window, s: Array, cloud: Cloud, weights: Array, crowd: Crowd
) -> Array:
    """Needs no score: E[v . D score] = -E[div(D v)]. Unweighted, as published."""
    z, pose = cloud.position, window.pose(s)
    law = Law(None, jnp.zeros_like(z), *crowd)

    def flux(points: Array) -> Array:
        spread = equation.diffusivity(pose.time, pose.place(points), law)
        velocity = pose.velocity(points, window.rate(s, points)[0])
        return diffusion.multiply(spread, velocity) @ pose.inverse.T

    miss = pose.velocity(z, window.rate(s, z)[0]) - equation.velocity(pose.time, pose.place(z), law)
    loss = (miss**2).sum(1) - 2 * divergence_of(flux, z)[1]
    return (weights * loss).mean() * pose.pace**2 / (pose.scale**2).sum()


OBJECTIVES: dict[str, Objective] = {"score": carried_score, "by_parts": by_parts}
