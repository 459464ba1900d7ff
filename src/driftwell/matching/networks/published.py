"""The velocity network of Li, Hurault and Solomon (2023)."""

from itertools import pairwise
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Rng, Scalar
from driftwell.matching.networks.field import Field

WIDTH, DEPTH, EMBEDDING, SKIP_RANK = 256, 3, 64, 20


class PublishedNetwork(Field):
    """Three layers of 256 with layer norm and SiLU, and a time-dependent skip of rank 20.

    The last row of each of `layers` and of `skip` is a bias.
    """

    layers: list[Array]
    norms: list[Array]  # each (2, width): gain and bias
    skip: Array  # from the time embedding to the skip's two factors and its offset

    @classmethod
    def untrained(cls, rng: Rng, dim: int) -> Self:
        sizes = [dim + EMBEDDING, *[WIDTH] * DEPTH, dim]
        layers = [dense_layer(rng, *pair) for pair in pairwise(sizes)]
        layers[-1] *= 0
        skip = dense_layer(rng, EMBEDDING, (2 * SKIP_RANK + 1) * dim)
        skip[:, SKIP_RANK * dim :] = 0
        norms: list[Array] = [
            np.eye(2, dtype=np.float32)[:, :1].repeat(WIDTH, 1) for _ in range(DEPTH)
        ]
        return cls(layers, norms, skip)

    def __call__(self, s: Scalar, z: Array) -> Array:
        angles = s * np.geomspace(10, 0.1, EMBEDDING // 2, dtype=np.float32)
        time = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)])
        hidden = jnp.concatenate([z, jnp.broadcast_to(time, (len(z), EMBEDDING))], axis=1)
        for layer, (gain, bias) in zip(self.layers[:-1], self.norms, strict=True):
            hidden = jax.nn.silu(jax.nn.standardize(apply_dense(layer, hidden)) * gain + bias)
        skip = apply_dense(self.skip, time).reshape(-1, z.shape[1])
        down, up, offset = jnp.split(skip, [SKIP_RANK, 2 * SKIP_RANK])
        return apply_dense(self.layers[-1], hidden) + z @ down.T @ up + offset


def dense_layer(rng: Rng, inputs: int, outputs: int) -> Array:
    weights = rng.standard_normal((inputs, outputs)) / np.sqrt(inputs)
    return np.r_[weights, np.zeros((1, outputs))].astype(np.float32)


def apply_dense(layer: Array, values: Array) -> Array:
    return values @ layer[:-1] + layer[-1]
