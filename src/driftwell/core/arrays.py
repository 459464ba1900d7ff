"""Defines the array types, and the JAX settings under which driftwell computes."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeGuard

import jax
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# This type serves code that runs both on the host, in NumPy, and inside compiled JAX code.
Array = jax.Array | NDArray[Any]
Scalar = float | Array
Rng = np.random.Generator
Seed = int | jax.Array | np.ndarray


class JaxConfig(NamedTuple):
    """Holds the JAX settings under which the user's own code runs."""

    x64: bool
    mesh: jax.sharding.AbstractMesh


_USERS_SETTINGS: ContextVar[JaxConfig | None] = ContextVar("users_settings", default=None)


def users_settings() -> JaxConfig:
    """Returns the settings that hold outside every `precise` block."""
    outside = _USERS_SETTINGS.get()
    return outside or JaxConfig(jax.enable_x64.value, jax.sharding.get_abstract_mesh())


@contextmanager
def precise() -> Iterator[None]:
    """Allows float64, forbids TF32 and leaves the user's mesh, in this thread and block alone.

    Equations are evaluated in float64 so that no choice of units overflows or cancels.
    Networks see standardised coordinates, and stay in float32.
    """
    on_users_mesh = _USERS_SETTINGS.get() is None and not users_settings().mesh.empty
    token = _USERS_SETTINGS.set(users_settings())
    try:
        with (
            jax.set_mesh(None) if on_users_mesh else nullcontext(),
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
        ):
            yield
    finally:
        _USERS_SETTINGS.reset(token)


def is_key(value: object) -> TypeGuard[jax.Array]:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def generator(seed: Seed) -> Rng:
    """Makes a NumPy generator from an integer or a JAX key."""
    words = np.asarray(jax.random.key_data(seed) if is_key(seed) else seed)
    if words.dtype.kind not in "iu" or words.ndim > 1 or (words < 0).any():
        raise ValueError(f"seed must be a non-negative integer or a JAX key, found {seed!r}")
    return np.random.default_rng(words.ravel().tolist())


def noise_key(seed: Array | int, step: Array | np.integer | int) -> jax.Array:
    """Returns the key of one step in compiled code. JAX's usual kind takes a second to compile."""
    return jax.random.fold_in(jax.random.key(seed, impl="philox4x32"), step)


def namespace(array: Scalar) -> Any:
    """Returns `jax.numpy` for a JAX array, and otherwise NumPy, which compiles nothing."""
    return jax.numpy if isinstance(array, jax.Array) else np


def to_host[Tree](tree: Tree) -> Tree:
    return jax.tree.map(np.asarray, tree)


def take[Tree](tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def slices(n: int, size: int) -> list[slice]:
    """Cuts n rows into blocks of at most `size`."""
    return [slice(first, first + size) for first in range(0, n, size)]


def stack[Tree](trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def concatenate[Tree](trees: list[Tree], axis: int = 0) -> Tree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)
