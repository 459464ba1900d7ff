"""The part of a mean field that comes from further out than any point of the crowd."""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching.paths.integration import BLOCK
from driftwell.matching.paths.points import Ensemble

TARGETS = 16
# A force that is linear in distance stays under this multiple of the largest within the crowd.
FAMILIAR = 3.0


def unseen_force(
    equation: DriftDiffusion, t: float, peers: Ensemble, wide: Ensemble, branch_weights: Floats
) -> Floats:
    """The mean size, shape (d,), of forces from `wide` points beyond any that `peers` exert.

    A firing rate, for example, may come wholly from the rare units that pass a threshold.
    """
    crowd, dim = peers.cloud.position, equation.dim
    sources = wide.cloud.position[:, :BLOCK].reshape(-1, dim)
    shares = (branch_weights[:, None] * wide.weights[:, :BLOCK] / BLOCK).ravel()
    points = crowd[:, :TARGETS].reshape(-1, dim), crowd.reshape(-1, dim), sources
    return np.nan_to_num(_excess(equation, np.float64(t), *points, shares))


@jax.jit
def _excess(
    equation: DriftDiffusion, t: Array, targets: Array, crowd: Array, sources: Array, shares: Array
) -> Array:
    def sizes(x: Array, partners: Array) -> Array:
        return jnp.abs(jax.vmap(equation.pair_force, (None, None, 0))(t, x, partners))

    near, far = (jax.vmap(sizes, (0, None))(targets, each) for each in (crowd, sources))
    # A source that weighs as much as a peer is one of the bulk, whose noise is measured elsewhere.
    is_rare = shares < 0.1 / len(crowd)
    return (shares * is_rare) @ jnp.maximum(far - FAMILIAR * near.max((0, 1)), 0).mean(0)
