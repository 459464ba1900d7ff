"""How far a velocity is from the one that the equation asks of its own law."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.equations import diffusion
from driftwell.equations.base import Equation, Law
from driftwell.matching.frame import Cloud, Pose
from driftwell.matching.paths.window import Window

# Along a direction with no noise a residual r is weighted as if D were this, in a window's own
# units. That gives 12 r^2, about the KL of the shift that r causes in a few windows.
DIFFUSION_FLOOR = 0.02


class Crowd(NamedTuple):
    """Weighted points, in x, that stand for the whole law in a mean-field term."""

    samples: Array = None
    weights: Array = None

    @staticmethod
    def of(positions: Array, branch_weights: Array) -> "Crowd":
        """From equally many points in each branch, shape (branches, m, d)."""
        _, m, dim = positions.shape
        return Crowd(positions.reshape(-1, dim), branch_weights.repeat(m) / m)


class Demand(NamedTuple):
    """What the equation asks for at n points, and the metric in which a miss counts."""

    velocity: Array
    diffusivity: Array
    weight: Array
    law: Law
    pace: Array

    def energy(self, miss: Array, weight: Array = None) -> Array:
        """miss^T D^-1 miss / 4 per unit of s: the integrand of the bound on the KL divergence."""
        weighted = diffusion.multiply(self.weight if weight is None else weight, miss)
        return self.pace / 4 * (miss * weighted).sum(1)


def demand_at(equation: Equation, pose: Pose, cloud: Cloud, crowd: Crowd) -> Demand:
    x, log_density, score = pose.leave(cloud)
    law = Law(log_density, score, *crowd)
    diffusivity = equation.diffusivity(pose.time, x, law)
    conditional_variances = 1 / (pose.inverse**2).sum(0)
    weight = diffusion.inverse(diffusivity, DIFFUSION_FLOOR * conditional_variances / pose.pace)
    return Demand(equation.velocity(pose.time, x, law), diffusivity, weight, law, pose.pace)


class Residual(NamedTuple):
    missing_rate: Array  # (n, d): what dz/ds lacks
    energy: Array  # (n,)
    bound_energy: Array  # (n,), with no floor under the diffusion; NaN where there is no bound
    stiffness: Array  # (d, d): the mean diffusivity, in z and s


def residual_of(
    equation: Equation, window: Window, s: Array, cloud: Cloud, crowd: Crowd
) -> Residual:
    """For a cloud of one branch, in z."""
    pose = window.pose(s)
    demand = demand_at(equation, pose, cloud, crowd)
    miss = demand.velocity - pose.velocity(cloud.position, window.rate(s, cloud.position)[0])
    if equation.has_bound:
        bound_energy = demand.energy(miss, diffusion.inverse(demand.diffusivity, 0.0))
    else:
        bound_energy = jnp.full(len(miss), np.nan)
    mean_diffusivity = diffusion.as_matrices(demand.diffusivity.mean(0, keepdims=True))[0]
    return Residual(
        pose.pace * miss @ pose.inverse.T,
        demand.energy(miss),
        bound_energy,
        pose.pace * pose.inverse @ mean_diffusivity @ pose.inverse.T,
    )


residual_at = jax.jit(residual_of)


def energy_of(missing_rates: Array, stiffness: Array) -> Array:
    """Of rows of dz/ds on the host, under a residual's mean diffusivity."""
    metric = np.linalg.inv(stiffness + DIFFUSION_FLOOR * np.eye(len(stiffness))) / 4
    return (missing_rates @ metric * missing_rates).sum(1)
