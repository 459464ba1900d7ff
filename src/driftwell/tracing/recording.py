"""Records a user's function as a jaxpr that computes what the user's own call computes."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import check_jaxpr

from driftwell.core import checks
from driftwell.core.arrays import Array, precise, users_settings
from driftwell.tracing.detaching import detached
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.jaxprs import (
    derivative,
    is_real,
    live_steps,
    nested_in,
    values_in,
    with_nested,
)

# The name scope of steps that come from an earlier recording, and are right as they stand.
RECORDED = "driftwell_recorded"
_RANDOM_DRAWS = ("random_bits", "random_gamma")
# A potential gives a force, whose slope is differentiated once more in training.
HIGHEST_DERIVATIVE = 3


class Recording:
    """A function of float64 arrays with these shapes, frozen as it is now.

    It computes in float64, unless the function then fails (a float32 carry in `scan`) or draws
    other random numbers. Such a function computes in the precision of the user's own calls.

    Attributes:
        jaxpr: the closed jaxpr, which holds its own copies of all arrays.
    """

    def __init__(self, function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
        self._function, self._shapes = function, shapes
        self._x64 = True
        with precise(), afresh():
            if users_settings().x64:
                jaxpr = self._trace()
            elif (jaxpr := self._trace_if_same_in_float64()) is None:
                self._x64 = False
                jaxpr = self._trace()
            self.jaxpr = jaxpr

    def __call__(self, *arguments: Array) -> Any:
        results = jax.core.eval_jaxpr(self.jaxpr.jaxpr, self.jaxpr.consts, *arguments)
        return jax.tree.unflatten(self._structure, results)

    def rules(self) -> list[Any]:
        """The jaxprs of its custom derivatives, which JAX would trace later, with later globals."""
        with precise(), afresh(), jax.enable_x64(self._x64):
            return list(map(detached, _custom_derivatives(self.jaxpr, HIGHEST_DERIVATIVE)))

    def require_repeatable(self) -> None:
        """Refuses a function that a second call does not reproduce."""
        with precise(), afresh():
            again = self._trace()
        first, second = ([v.tobytes() for v in values_in(j)] for j in (self.jaxpr, again))
        if first != second:
            raise ValueError(
                "it gives other numbers at each call, as with np.random or a counter. "
                "Draw such numbers once, outside the function"
            )

    def _trace_if_same_in_float64(self) -> Any:
        try:
            jaxpr = self._trace()
        except Exception:
            # If the precision was not the cause, the user's own precision raises it again.
            return None
        return None if any(map(_draws_at_random, live_steps(jaxpr))) else jaxpr

    def _trace(self) -> Any:
        def call(*arguments: Array) -> Any:
            given = [argument.astype(float if self._x64 else np.float32) for argument in arguments]
            with jax.enable_x64(self._x64):
                results = jax.tree.map(jnp.asarray, self._function(*given))
            return jax.tree.map(lambda a: a.astype(float) if is_real(a) else a, results)

        inputs = [jax.ShapeDtypeStruct(shape, jnp.float64) for shape in self._shapes]
        with jax.sharding.use_abstract_mesh(users_settings().mesh):
            jaxpr, results = jax.make_jaxpr(call, return_shape=True)(*inputs)
        if any(isinstance(value, jax.core.Tracer) for value in jaxpr.consts):
            raise ValueError(f"it uses {checks.TRACED_VALUE}")
        check_jaxpr(jaxpr.jaxpr)
        self._structure = jax.tree.structure(results)
        return detached(jaxpr)


def _custom_derivatives(jaxpr: Any, order: int) -> Iterator[Any]:
    """The jaxprs of the `custom_jvp` and `custom_vjp` rules that derivatives would use."""
    for step in (step for part in with_nested(jaxpr) for step in part.eqns):
        if order and step.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            try:
                rule = derivative(step)
            except Exception:
                # A rule may refuse an order of derivative that nobody is going to ask for.
                continue
            yield rule
            yield from _custom_derivatives(rule, order - 1)


def _draws_at_random(step: Any) -> bool:
    if RECORDED in str(step.source_info.name_stack):
        return False
    inner = (inner for jaxpr in nested_in(step) for inner in jaxpr.eqns)
    return any(each.primitive.name in _RANDOM_DRAWS for each in (step, *inner))
