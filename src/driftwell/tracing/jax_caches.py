"""Keeps what JAX remembers of earlier calls out of a new trace."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from weakref import WeakValueDictionary

import jax
import numpy as np

# JAX adds this to the key of every trace that it caches. It is None outside `afresh`.
_BLOCK = jax.make_user_context(None)


@contextmanager
def afresh() -> Iterator[None]:
    """Hides JAX's earlier traces from this block, and leaves them in place for other code.

    JAX keeps the trace of a helper under `jit`, `cond`, `scan` or `checkpoint`, with the values
    that its globals first had. A block inside another shares that one's traces.
    """
    _key_numpy_copies_by_precision()
    with _BLOCK(_BLOCK.value or object()):
        yield


@cache
def _key_numpy_copies_by_precision() -> None:
    """Adds the precision and the block to the key under which JAX caches a NumPy array's copy.

    JAX's own key is the array alone. Data that NUTS has used would reach a float64 trace in
    float32, with the values that they had then, and data that driftwell has used would reach NUTS
    in float64. The only public remedy is to clear all of JAX's caches.
    """
    # This is the one interface outside JAX's stable ones, and the reason for its upper bound.
    from jax.interpreters.xla import canonicalize_dtype_handlers as handlers

    typed_array = type(handlers[np.ndarray](np.zeros(1)))
    copies: WeakValueDictionary[tuple, np.ndarray] = WeakValueDictionary()
    originals: WeakValueDictionary[tuple, np.ndarray] = WeakValueDictionary()

    def converted(array: np.ndarray) -> np.ndarray:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        key = id(array), dtype, _BLOCK.value
        # A copy can outlive its original, whose id then passes to another array.
        if (copy := copies.get(key)) is None or originals.get(key) is not array:
            copy = copies[key] = typed_array(np.asarray(array, dtype))
            originals[key] = array
        return copy

    handlers[np.ndarray] = converted
