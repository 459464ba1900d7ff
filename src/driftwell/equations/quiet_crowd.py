"""A step of interacting paths, arranged so that chance cancels in the mean field.

A mean field can amplify the noise of a finite crowd until it picks the wrong state. So neighbours
along a coordinate get kicks along it whose mean and variance are exact, and each path's partners
are spread evenly through the crowd.
"""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.equations.drift_diffusion import DriftDiffusion

# A mean field ties paths together, so only separate crowds show how noisy they are.
REPLICAS = 8
# Each step draws new partners, so their noise averages out as steps shrink.
PARTNERS = 8
# So many neighbours share out their kicks. Fewer would leave the kicks far from normal.
NEIGHBOURS = 32
# Paths are put in order to this many parts of their range.
LEVELS = 2**30


class QuietCrowd:
    """Paths x of shape (n, d), in `REPLICAS` runs whose length is a multiple of `NEIGHBOURS`."""

    def __init__(self, equation: DriftDiffusion, x: Array, key: Array) -> None:
        self._equation, size = equation, len(x) // REPLICAS
        x = equation.fold(x).reshape(REPLICAS, size, equation.dim)
        places = jnp.broadcast_to(jnp.arange(size)[:, None], x.shape)
        levels = (x - x.min((0, 1))) / (jnp.ptp(x, (0, 1)) + 1e-300) * LEVELS
        # One array of integers sorts five times faster than `argsort` does.
        self._order = jnp.sort(levels.astype(int) * size + places, axis=1, stable=False) % size
        self._ranks = jnp.put_along_axis(places, self._order, places, axis=1, inplace=False)
        first, second = jax.random.split(key)
        self._axis = jax.random.randint(first, (), 0, equation.dim)
        self._lags = jax.random.randint(second, (REPLICAS, 1), 0, size // PARTNERS)

    def drift(self, t: Array, x: Array) -> Array:
        """The equation's drift, and the mean force from a few partners."""
        order, ranks = self._order[..., self._axis], self._ranks[..., self._axis]
        crowds, size = x.reshape(self._order.shape), order.shape[1]

        def force(turn: Array) -> Array:
            rank = (ranks + self._lags + turn * (size // PARTNERS)) % size
            chosen = jnp.take_along_axis(order, rank, axis=1)
            partners = jnp.take_along_axis(crowds, chosen[..., None], axis=1).reshape(x.shape)
            return jax.vmap(self._equation.pair_force, (None, 0, 0))(t, x, partners)

        return self._equation.drift(t, x) + jax.lax.map(force, np.arange(PARTNERS)).mean(0)

    def noise(self, key: Array, x: Array) -> Array:
        """Nearly normal kicks, in opposite pairs."""
        _, size, dim = self._ranks.shape
        shape = REPLICAS, size // NEIGHBOURS, NEIGHBOURS // 2, dim
        kicks = jax.random.normal(key, shape, jnp.float32)
        kicks = (kicks / jnp.sqrt((kicks**2).mean(2, keepdims=True))).reshape(REPLICAS, -1, dim)
        signs = 1 - 2 * (self._ranks % 2)
        return (signs * jnp.take_along_axis(kicks, self._ranks // 2, axis=1)).reshape(x.shape)
