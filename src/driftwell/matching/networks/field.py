"""The one interface behind which every parametrisation of the velocity stands."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Scalar
from driftwell.matching.frame import AffineMap, PathPoints

# Above this dimension, a layer with a weight for each pair of coordinates learns more slowly.
FULL_PAIR_RATE_DIMENSION = 5


def pair_rate(dim: int) -> float:
    """Returns such a layer's share of the learning rate. The noise in all its weights adds up."""
    return min(1, FULL_PAIR_RATE_DIMENSION / dim)


def as_float32[Tree](tree: Tree) -> Tree:
    """Casts a network's inputs to the precision of its weights."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)


class Field(eqx.Module):
    """The velocity dz/ds in one window, for points z of shape (n, d). Its leaves are float32."""

    @abstractmethod
    def __call__(self, s: Scalar, z: Array) -> Array: ...

    def with_divergence(self, s: Scalar, z: Array, mix: Array | None = None) -> tuple[Array, Array]:
        """Returns the field u, and the divergence of u @ mix."""
        return divergence_of(lambda y: self(s, y), z, mix)

    def trainable(self) -> Self:
        """Returns the part that gradient steps improve."""
        return self

    def damped(self, before: Self) -> Self:
        """Takes back part of a gradient step from `before`, for weights that must learn slowly."""
        return self

    def continued(self, old: AffineMap, new: AffineMap) -> Self:
        """Returns a first guess for a window that begins at `new`, if this one ends at `old`.

        It runs on the host, and every array has a leading axis over components.
        """
        return self


class InvertibleField(Field):
    """The velocity of a map that is known in closed form, with its inverse."""

    @abstractmethod
    def forward(self, s: Scalar, z: Array) -> tuple[Array, Array]:
        """Returns where points of s = 0 are at s, and the log determinant of that map."""

    @abstractmethod
    def inverse(self, s: Scalar, z: Array) -> tuple[Array, Array]:
        """Returns where points of s were at 0, and the log determinant of that map."""

    def __call__(self, s: Scalar, z: Array) -> Array:
        return self.with_divergence(s, z)[0]

    def with_divergence(self, s: Scalar, z: Array, mix: Array | None = None) -> tuple[Array, Array]:
        """The divergence is the rate of the log determinant, and so takes no `mix`."""
        assert mix is None
        origin = self.inverse(s, z)[0]
        return jax.jvp(lambda at: self.forward(at, origin), (s,), (jnp.ones_like(s),))[1]

    def push(self, points: PathPoints, s_from: Scalar | None, s_to: Scalar | None) -> PathPoints:
        """Carries points from one time to another. None stands for s = 0, which saves a pass."""

        def carry(z: Array, first: Scalar | None, second: Scalar | None) -> tuple[Array, Scalar]:
            z, before = (z, 0.0) if first is None else self.inverse(first, z)
            z, after = (z, 0.0) if second is None else self.forward(second, z)
            return z, before + after

        z, log_determinant = carry(points.position, s_from, s_to)
        log_density = None if points.log_density is None else points.log_density - log_determinant
        if points.score is None:
            return PathPoints(z, log_density)
        pull_back = jax.vjp(lambda y: carry(y, s_to, s_from), z)[1]
        return PathPoints(
            z, log_density, pull_back((points.score, jnp.ones_like(log_determinant)))[0]
        )


def divergence_of(
    function: Callable[[Array], Array], z: Array, mix: Array | None = None
) -> tuple[Array, Array]:
    """Returns a row-wise function's value u, and the divergence of u @ mix, in d forward passes."""
    value, slopes = with_slopes(function, z)
    mix = np.eye(z.shape[1]) if mix is None else mix
    return value, jnp.einsum("jni,ij->n", slopes, mix.astype(z.dtype))


def with_slopes[Tree](function: Callable[[Array], Tree], z: Array) -> tuple[Tree, Tree]:
    """Returns a row-wise function's value, and on a new axis its slope along each column of z."""
    value, push = jax.linearize(function, z)
    axes = jnp.eye(z.shape[1], dtype=z.dtype)
    return value, jax.vmap(lambda axis: push(jnp.broadcast_to(axis, z.shape)))(axes)
