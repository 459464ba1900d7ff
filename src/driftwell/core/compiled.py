"""Compiles the solvers' inner loops, and keeps the code for later processes.

JAX's own cache is a global setting, and it finds a program only after tracing it again. Here the
key is the arguments' structure, which holds the digest of each of the user's functions.
"""

import secrets
import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import jax

from driftwell.core import code_cache
from driftwell.core.devices import current_mesh

# By default XLA hands sums to a library too, which is slower for a flow's small arrays.
OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
DEBUGGING_SETTINGS = "jax_disable_jit", "jax_debug_nans", "jax_debug_infs"


class Compiled:
    """Stands for `jax.jit` on a function that reads nothing but its arguments and constants."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.function, self._nested = function, jax.jit(function)
        self._executables: dict[tuple, jax.stages.Compiled] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        is_debugged = any(getattr(jax.config, name) for name in DEBUGGING_SETTINGS)
        if is_traced or is_debugged or current_mesh() or jax.default_device.value:
            return self._nested(*arguments)
        key = structure, tuple(map(_type_of, leaves))
        with self._lock:
            if (executable := self._executables.get(key)) is None:
                executable = self._executables[key] = self._stored_or_new(leaves, *key)
        return executable(*leaves)

    def _stored_or_new(self, leaves: list, structure: Any, types: tuple) -> jax.stages.Compiled:
        def flat(*leaves: Any) -> Any:
            return self.function(*structure.unflatten(leaves))

        place = self.function.__module__, self.function.__qualname__
        path = code_cache.path_for(place, structure, str(types))
        if not (executable := code_cache.read(path)):
            # Code from JAX's own cache would be stored without its kernels, so the name is new.
            flat.__name__ = f"{self.function.__name__}_{secrets.token_hex(8) if path else ''}"
            executable = jax.jit(flat).lower(*leaves).compile(dict(OPTIONS))
            code_cache.write(path, executable)
        return executable


def _type_of(leaf: Any) -> tuple:
    """Returns what `jax.typeof` goes by, without the cost of that call."""
    if not hasattr(leaf, "dtype"):
        return (type(leaf),)
    return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)
