"""The one interface behind which every parametrisation of the velocity stands."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp

from driftwell.core.arrays import Array
from driftwell.matching.frame import Pose


class Field(eqx.Module):
    """dz/ds in one window, for points z of shape (n, d). Every leaf is a float32 matrix."""

    @abstractmethod
    def __call__(self, s: Array, z: Array) -> Array: ...

    def with_divergence(self, s: Array, z: Array, mix: Array = None) -> tuple[Array, Array]:
        """The field u, and the divergence of u @ mix."""
        return divergence_of(lambda y: self(s, y), z, mix)

    def continued(self, old: Pose, new: Pose) -> Self:
        """A first guess for the window that begins at `new`, given that this one ends at `old`.

        Runs on the host, and every array has a leading axis over branches.
        """
        return self


def divergence_of(
    function: Callable[[Array], Array], z: Array, mix: Array = None
) -> tuple[Array, Array]:
    """A row-wise function's value u, and the divergence of u @ mix, in d forward passes."""
    value, push = jax.linearize(function, z)
    axes = jnp.eye(z.shape[1], dtype=z.dtype)
    slopes = jax.vmap(lambda axis: push(jnp.broadcast_to(axis, z.shape)))(axes)
    return value, jnp.einsum("jni,ij->n", slopes, axes if mix is None else mix.astype(z.dtype))
