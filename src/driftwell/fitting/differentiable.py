"""Wraps a float64 computation so that JAX can differentiate it under any setting of the user's.

JAX lowers, batches and transposes a function under the settings of its outermost caller, where
float64 is usually off. A primitive is opaque to all three, and lowers itself under its own.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from driftwell.core.arrays import Array, precise


class Differentiable:
    """A function from a vector to an array of `shape`, with derivatives of any order.

    They are taken forwards, which allows loops whose length depends on the vector.
    """

    def __init__(self, function: Callable[[Array], Array], shape: tuple[int, ...] = ()) -> None:
        self._function, self.shape = function, shape
        self.up_to = cache(lambda order: jax.jit(partial(self._derivatives, order)))

    def __call__(self, vector: Array) -> Array:
        return _DERIVATIVES.bind(vector, of=self, order=0)[0]

    def _derivatives(self, order: int, vector: Array) -> list[Array]:
        def with_one_more(lower: Callable[[Array], list[Array]]) -> Callable[[Array], list[Array]]:
            def higher(x: Array) -> list[Array]:
                slopes, values = jax.jacfwd(
                    lambda x: ((found := lower(x))[-1], found), has_aux=True
                )(x)
                return [*values, slopes]

            return higher

        def function(x: Array) -> list[Array]:
            return [self._function(x)]

        all_orders: Callable[[Array], list[Array]] = function
        for _ in range(order):
            all_orders = with_one_more(all_orders)
        return [each.astype(vector.dtype) for each in all_orders(vector.astype(np.float64))]


# It gives a function's value, and its derivatives up to `order`.
_DERIVATIVES = Primitive("driftwell_derivatives")
_DERIVATIVES.multiple_results = True


@_DERIVATIVES.def_impl
def _evaluate(vector: Array, *, of: Differentiable, order: int) -> list[Array]:
    with precise():
        return of.up_to(order)(vector)


@_DERIVATIVES.def_abstract_eval
def _types(vector: ShapedArray, *, of: Differentiable, order: int) -> list[ShapedArray]:
    return [ShapedArray(of.shape + vector.shape * k, vector.dtype) for k in range(order + 1)]


def _lower(context: Any, vector: Any, *, of: Differentiable, order: int) -> Any:
    with precise():
        return mlir.lower_fun(of.up_to(order), multiple_results=True)(context, vector)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Array], *, of: Differentiable, order: int
) -> Any:
    found = _DERIVATIVES.bind(*primals, of=of, order=order + 1)
    return found[:-1], [(slopes * tangents[0]).sum(-1) for slopes in found[1:]]


def _batch(vectors: Sequence[Array], axes: Sequence[int], **settings: Any) -> Any:
    rows = jnp.moveaxis(vectors[0], axes[0], 0)
    found = jax.lax.map(lambda row: _DERIVATIVES.bind(row, **settings), rows)
    return found, [0] * len(found)


mlir.register_lowering(_DERIVATIVES, _lower)
ad.primitive_jvps[_DERIVATIVES] = _jvp
batching.primitive_batchers[_DERIVATIVES] = _batch
