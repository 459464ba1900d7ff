"""Lets one piece of code run in NumPy, or be traced by JAX.

Compiling a grid's solver takes seconds, and NumPy runs it as fast. So a search, which needs only
values, runs it on the host. JAX traces the same code for derivatives.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from driftwell.core.arrays import stack, to_host


class Backend(NamedTuple):
    """The loops are those of `jax.lax`. `constant` stops derivatives.

    `received` takes in the result of a compiled function. `put(array, index, value)` returns
    the array with that entry set, and may write into it.
    """

    xp: ModuleType
    special: ModuleType
    fori_loop: Callable[..., Any]
    while_loop: Callable[..., Any]
    scan: Callable[..., Any]
    cond: Callable[..., Any]
    constant: Callable[[Any], Any]
    received: Callable[[Any], Any]
    put: Callable[[Any, Any, Any], Any]

    def map(self, function: Callable[[Any], Any], rows: Any) -> Any:
        return self.scan(lambda _, row: (None, function(row)), None, rows)[1]


def _fori_loop(first: int, end: int, body: Callable[..., Any], state: Any) -> Any:
    for count in range(first, end):
        state = body(count, state)
    return state


def _while_loop(holds: Callable[..., Any], body: Callable[..., Any], state: Any) -> Any:
    while holds(state):
        state = body(state)
    return state


def _scan(body: Callable[..., Any], state: Any, rows: Any) -> tuple[Any, Any]:
    leaves, structure = jax.tree.flatten(rows)
    results = []
    for row in zip(*leaves, strict=True):
        state, result = body(state, jax.tree.unflatten(structure, row))
        results.append(result)
    return state, np.array(results) if isinstance(result, np.ndarray) else stack(results)


def _cond(holds: bool, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return then() if holds else otherwise()


def _put(array: Any, index: Any, value: Any) -> Any:
    array[index] = value
    return array


def _same(value: Any) -> Any:
    return value


HOST = Backend(np, special, _fori_loop, _while_loop, _scan, _cond, _same, to_host, _put)
TRACED = Backend(
    jnp,
    jax.scipy.special,
    jax.lax.fori_loop,
    jax.lax.while_loop,
    jax.lax.scan,
    jax.lax.cond,
    jax.lax.stop_gradient,
    _same,
    lambda array, index, value: array.at[index].set(value),
)


def backend_of(array: Any) -> Backend:
    return TRACED if isinstance(array, jax.Array) else HOST
