"""The one interface behind which every parametrisation of the velocity stands."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Tree
from driftwell.matching.frame import Cloud, Pose


class Field(eqx.Module):
    """dz/ds in one window, for points z of shape (n, d). Every leaf holds float32 matrices."""

    @abstractmethod
    def __call__(self, s: Array, z: Array) -> Array: ...

    def with_divergence(self, s: Array, z: Array, mix: Array = None) -> tuple[Array, Array]:
        """The field u, and the divergence of u @ mix."""
        return divergence_of(lambda y: self(s, y), z, mix)

    def trainable(self) -> Self:
        """The part that gradient steps improve."""
        return self

    def continued(self, old: Pose, new: Pose) -> Self:
        """A first guess for the window that begins at `new`, given that this one ends at `old`.

        Runs on the host, and every array has a leading axis over branches.
        """
        return self


class InvertibleField(Field):
    """The velocity of a map that is known in closed form, with its inverse."""

    @abstractmethod
    def forward(self, s: Array, z: Array) -> tuple[Array, Array]:
        """Where points of s = 0 are at s, and the log determinant of that map."""

    @abstractmethod
    def inverse(self, s: Array, z: Array) -> tuple[Array, Array]:
        """Where points of s were at 0, and the log determinant of that map."""

    def __call__(self, s: Array, z: Array) -> Array:
        return self.with_divergence(s, z)[0]

    def with_divergence(self, s: Array, z: Array, mix: Array = None) -> tuple[Array, Array]:
        """The divergence is the rate of the log determinant, and so takes no `mix`."""
        assert mix is None
        origin = self.inverse(s, z)[0]
        return jax.jvp(lambda at: self.forward(at, origin), (s,), (jnp.ones_like(s),))[1]

    def jump(self, cloud: Cloud, s_from: Array, s_to: Array) -> Cloud:
        """None stands for s = 0, which saves a pass."""

        def carry(z: Array, first: Array, second: Array) -> tuple[Array, Array]:
            z, before = (z, 0.0) if first is None else self.inverse(first, z)
            z, after = (z, 0.0) if second is None else self.forward(second, z)
            return z, before + after

        z, log_volume = carry(cloud.position, s_from, s_to)
        log_density = None if cloud.log_density is None else cloud.log_density - log_volume
        if cloud.score is None:
            return Cloud(z, log_density)
        pull_back = jax.vjp(lambda y: carry(y, s_to, s_from), z)[1]
        return Cloud(z, log_density, pull_back((cloud.score, jnp.ones_like(log_volume)))[0])


def divergence_of(
    function: Callable[[Array], Array], z: Array, mix: Array = None
) -> tuple[Array, Array]:
    """A row-wise function's value u, and the divergence of u @ mix, in d forward passes."""
    value, slopes = with_slopes(function, z)
    mix = np.eye(z.shape[1]) if mix is None else mix
    return value, jnp.einsum("jni,ij->n", slopes, mix.astype(z.dtype))


def with_slopes(function: Callable[[Array], Tree], z: Array) -> tuple[Tree, Tree]:
    """A row-wise function's value, and on a new first axis its slope along each column of z."""
    value, push = jax.linearize(function, z)
    axes = jnp.eye(z.shape[1], dtype=z.dtype)
    return value, jax.vmap(lambda axis: push(jnp.broadcast_to(axis, z.shape)))(axes)
