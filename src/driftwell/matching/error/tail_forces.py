"""The part of an interaction that comes from further out than any of the mean field's points."""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching.paths.integration import BLOCK
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import LawSamples, energy_of
from driftwell.matching.paths.window import Window

# The force is evaluated at this many points of each component.
TARGETS = 16
# A force that is linear in distance stays under this multiple of the largest within the bulk.
LINEAR_EXCESS = 3.0


def missed_force_energy(
    equation: Equation,
    window: Window,
    mean_field: MeanField,
    tails: WeightedPoints,
    diffusivity: Array,
) -> Array:
    """Returns the energy (k, 1) of the forces from `tails` that exceed any from the mean field.

    A firing rate, for example, may come wholly from the rare units that pass a threshold.
    """
    bulk = mean_field.points
    if not (bulk and isinstance(equation, DriftDiffusion) and equation.has_pair_force):
        return np.zeros((1, 1))
    affine, dim, tails = window.map_at(1 - 1e-9), equation.dim, tails.chosen(slice(BLOCK))
    sources, shares = LawSamples.of(tails.x, tails.component_weights)
    points = bulk.x[:, :TARGETS].reshape(-1, dim), bulk.x.reshape(-1, dim), sources
    force = np.nan_to_num(_excess(equation, affine.time, *points, shares * tails.weights.ravel()))
    return energy_of((affine.dt_ds * affine.inverse @ force)[:, None], diffusivity)


@jax.jit
def _excess(
    equation: DriftDiffusion, t: Array, targets: Array, bulk: Array, sources: Array, shares: Array
) -> Array:
    def sizes(x: Array, partners: Array) -> Array:
        return jnp.abs(jax.vmap(equation.pair_force, (None, None, 0))(t, x, partners))

    near, far = (jax.vmap(sizes, (0, None))(targets, each) for each in (bulk, sources))
    # A source that weighs as much as a point of the bulk is one, and its noise counts elsewhere.
    is_rare = shares < 0.1 / len(bulk)
    return (shares * is_rare) @ jnp.maximum(far - LINEAR_EXCESS * near.max((0, 1)), 0).mean(0)
