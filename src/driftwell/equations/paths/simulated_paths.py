"""The start, the drift and the noise of simulated paths, with and without an interaction."""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng, Scalar
from driftwell.equations.drift_diffusion import DriftDiffusion

# A mean field ties paths together, so only separate replicas show how noisy they are.
REPLICAS = 8
# Each step draws new partners, so their noise averages out as steps shrink.
PARTNERS = 8
# So many neighbours share out their increments. Fewer would leave those far from normal.
NEIGHBOURS = 32
# Paths are sorted to this many parts of their range.
SORTING_LEVELS = 2**30


class IndependentPaths:
    """One step of paths x, of shape (n, d), that do not interact."""

    def __init__(self, equation: DriftDiffusion, x: Array, key: Array) -> None:
        self._equation = equation

    @staticmethod
    def usual_count(dim: int) -> int:
        """Returns a number of paths that can be simulated in a few seconds."""
        return int(np.clip(2e5 // dim, 10**4, 10**5))

    @staticmethod
    def start(equation: DriftDiffusion, n: int, rng: Rng) -> Floats:
        """Returns about n points of the initial law, with shape (replicas, paths, d)."""
        return equation.initial.draw(rng, n)[None]

    def drift(self, t: Scalar, x: Array) -> Array:
        return self._equation.drift(t, x)

    @staticmethod
    def noise(key: Array, x: Array) -> Array:
        return jax.random.normal(key, x.shape, jnp.float32)


class InteractingPaths:
    """One step of interacting paths, with a variance reduction in the mean field.

    A mean field can amplify the noise of a finite system until it picks the wrong state. So
    neighbours along a coordinate get increments whose mean and variance are exact, and each
    path's partners are spread evenly through its replica.
    """

    def __init__(self, equation: DriftDiffusion, x: Array, key: Array) -> None:
        self._equation, size = equation, len(x) // REPLICAS
        x = equation.fold(x).reshape(REPLICAS, size, equation.dim)
        places = jnp.broadcast_to(jnp.arange(size)[:, None], x.shape)
        levels = (x - x.min((0, 1))) / (jnp.ptp(x, (0, 1)) + 1e-300) * SORTING_LEVELS
        # One array of integers sorts five times faster than `argsort` does.
        self._order = jnp.sort(levels.astype(int) * size + places, axis=1, stable=False) % size
        self._ranks = jnp.put_along_axis(places, self._order, places, axis=1, inplace=False)
        first, second = jax.random.split(key)
        self._axis = jax.random.randint(first, (), 0, equation.dim)
        self._lags = jax.random.randint(second, (REPLICAS, 1), 0, size // PARTNERS)

    @staticmethod
    def usual_count(dim: int) -> int:
        return 2**14

    @staticmethod
    def start(equation: DriftDiffusion, n: int, rng: Rng) -> Floats:
        paths = NEIGHBOURS * -(-n // (NEIGHBOURS * REPLICAS))
        return np.array([equation.initial.quadrature(rng, paths) for _ in range(REPLICAS)])

    def drift(self, t: Scalar, x: Array) -> Array:
        """Returns the equation's drift plus the mean force from a few partners."""
        order, ranks = self._order[..., self._axis], self._ranks[..., self._axis]
        replicas, size = x.reshape(self._order.shape), order.shape[1]

        def force(turn: Array) -> Array:
            rank = (ranks + self._lags + turn * (size // PARTNERS)) % size
            chosen = jnp.take_along_axis(order, rank, axis=1)
            partners = jnp.take_along_axis(replicas, chosen[..., None], axis=1).reshape(x.shape)
            return jax.vmap(self._equation.pair_force, (None, 0, 0))(t, x, partners)

        return self._equation.drift(t, x) + jax.lax.map(force, np.arange(PARTNERS)).mean(0)

    def noise(self, key: Array, x: Array) -> Array:
        """Returns nearly normal increments, which neighbours share in antithetic pairs."""
        _, size, dim = self._ranks.shape
        shape = REPLICAS, size // NEIGHBOURS, NEIGHBOURS // 2, dim
        draws = jax.random.normal(key, shape, jnp.float32)
        draws = (draws / jnp.sqrt((draws**2).mean(2, keepdims=True))).reshape(REPLICAS, -1, dim)
        signs = 1 - 2 * (self._ranks % 2)
        return (signs * jnp.take_along_axis(draws, self._ranks // 2, axis=1)).reshape(x.shape)


def paths_of(equation: DriftDiffusion) -> type[IndependentPaths] | type[InteractingPaths]:
    return InteractingPaths if equation.interacts else IndependentPaths
