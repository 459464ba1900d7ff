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

    They are taken forwards, which allows loops whose length depends on the vector. If it
    `takes_numpy`, a plain value is computed with no compilation.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        shape: tuple[int, ...] = (),
        takes_numpy: bool = False,
    ) -> None:
        self.function, self.shape, self.takes_numpy = function, shape, takes_numpy
        self.up_to = cache(lambda order: jax.jit(partial(self._derivatives, order)))

    def __call__(self, vector: Array) -> Array:
        return _DERIVATIVES.bind(vector, of=self, order=0)[0]

    def _derivatives(self, order: int, vectors: Array) -> list[Array]:
        if vectors.ndim > 1:
            return jax.lax.map(self.up_to(order), vectors)
        return [each.astype(vectors.dtype) for each in self._all(order, vectors.astype(np.float64))]

    def _all(self, order: int, vector: Array) -> list[Array]:
        def highest(x: Array) -> tuple[Array, list[Array]]:
            lower = self._all(order - 1, x)
            return lower[-1], lower

        if not order:
            return [self.function(vector)]
        slopes, lower = jax.jacfwd(highest, has_aux=True)(vector)
        return [*lower, slopes]


# It gives a function's value, and its derivatives up to `order`, for any stack of vectors.
_DERIVATIVES = Primitive("driftwell_derivatives")
_DERIVATIVES.multiple_results = True


@_DERIVATIVES.def_impl
def _evaluate(vector: Array, *, of: Differentiable, order: int) -> list[Array]:
    with precise():
        if of.takes_numpy and not order and vector.ndim == 1:
            return [jnp.asarray(of.function(np.asarray(vector, np.float64)), vector.dtype)]
        return of.up_to(order)(vector)


@_DERIVATIVES.def_abstract_eval
def _types(vector: ShapedArray, *, of: Differentiable, order: int) -> list[ShapedArray]:
    *stack, size = vector.shape
    return [ShapedArray((*stack, *of.shape, *[size] * k), vector.dtype) for k in range(order + 1)]


def _lower(context: Any, vector: Any, *, of: Differentiable, order: int) -> Any:
    with precise():
        return mlir.lower_fun(of.up_to(order), multiple_results=True)(context, vector)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Array], *, of: Differentiable, order: int
) -> Any:
    found = _DERIVATIVES.bind(*primals, of=of, order=order + 1)
    *stack, size = tangents[0].shape
    changes = (
        each * tangents[0].reshape(*stack, *[1] * (each.ndim - len(stack) - 1), size)
        for each in found[1:]
    )
    return found[:-1], [change.sum(-1) for change in changes]


def _batch(vectors: Sequence[Array], axes: Sequence[int], **settings: Any) -> Any:
    found = _DERIVATIVES.bind(jnp.moveaxis(vectors[0], axes[0], 0), **settings)
    return found, [0] * len(found)


mlir.register_lowering(_DERIVATIVES, _lower)
ad.primitive_jvps[_DERIVATIVES] = _jvp
batching.primitive_batchers[_DERIVATIVES] = _batch
