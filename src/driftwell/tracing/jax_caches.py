"""Keeps what JAX remembers of earlier calls out of a new trace."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np

# Part of the key of every trace that JAX caches. It is None outside `afresh`.
_OCCASION = jax.make_user_context(None)


@contextmanager
def afresh() -> Iterator[None]:
    """Hides JAX's earlier traces from this block, and leaves them in place for other code.

    JAX keeps the trace of a helper under `jit`, `cond`, `scan` or `checkpoint`, with the values
    that its globals first had. A block inside another shares that one's traces.
    """
    _keep_conversions_apart()
    with _OCCASION(_OCCASION.value or object()):
        yield


@cache
def _keep_conversions_apart() -> None:
    """Adds the precision and the occasion to the key under which JAX keeps a NumPy array's copy.

    JAX's own key is the array alone. Data that NUTS has used would reach a float64 trace in
    float32, and data that driftwell has used would reach NUTS in float64.
    """
    # The hook is not a stable interface, so it is used only where it is known to work.
    if jax.__version_info__ >= (0, 13):
        return
    from jax.interpreters.xla import canonicalize_dtype_handlers as handlers

    typed_array = type(handlers[np.ndarray](np.zeros(1)))
    copies: weakref.WeakValueDictionary[Any, np.ndarray] = weakref.WeakValueDictionary()

    def converted(array: np.ndarray) -> np.ndarray:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        key = _Identity(array), dtype, _OCCASION.value
        if (copy := copies.get(key)) is None:
            copy = copies[key] = typed_array(np.asarray(array, dtype))
        return copy

    handlers[np.ndarray] = converted


class _Identity:
    """Stands for an array in a key, without keeping it alive."""

    def __init__(self, array: np.ndarray) -> None:
        self._array, self._hash = weakref.ref(array), id(array)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._array() is other._array()
