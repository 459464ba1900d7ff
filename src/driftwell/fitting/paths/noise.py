"""Normal numbers that are the same at every call, so that a likelihood is smooth."""

import math
from typing import Self

import jax
import numpy as np

from driftwell.core.arrays import Array, Rng, namespace
from driftwell.core.pytrees import Compilable

# One request takes at most this many numbers for each coordinate.
MOST_POINTS = 8_192
SPARE_NUMBERS = 2**18
# These are the multipliers of the SplitMix64 generator.
MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


class Noise(Compilable):
    """A pool from which each key cuts another window. That costs far less than drawing anew."""

    numbers = ("_pool", "_seed")

    def __init__(self, rng: Rng, dim: int) -> None:
        pool = rng.standard_normal(SPARE_NUMBERS + MOST_POINTS * dim)
        self._pool, self._seed = (pool - pool.mean()) / pool.std(), np.int64(0)

    def reseeded(self, seed: int) -> Self:
        return self.tree_unflatten((), [self._pool, np.int64(seed)])

    def normals(self, shape: tuple[int, ...], *key: Array | np.integer | int) -> Array:
        xp = namespace(self._pool)
        word, size = xp.zeros((), np.uint64), math.prod(shape)
        for part in (self._seed, *key):
            word = (word + xp.asarray(part).astype(np.uint64) + 1) * MIXERS[0]
            word = (word ^ (word >> 31)) * MIXERS[1]
        first = ((word >> 20) % (len(self._pool) - size)).astype(int)
        if xp is np:
            return self._pool[first : first + size].reshape(shape)
        return jax.lax.dynamic_slice(self._pool, (first,), (size,)).reshape(shape)
