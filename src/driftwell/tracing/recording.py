"""Records a user's function as a jaxpr that computes what the user's own call computes."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, check_jaxpr, jaxpr_as_fun

from driftwell.core import checks
from driftwell.core.arrays import Array, precise, users_settings
from driftwell.core.parametric import is_parametric, is_traced
from driftwell.tracing import jaxprs
from driftwell.tracing.detaching import detached
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.jaxprs import is_real, values_in, with_nested

# This name scope marks operations from an earlier recording, which are right as they stand.
RECORDED = "driftwell_recorded"
_RANDOM_DRAWS = ("random_bits", "random_gamma")
# A potential gives a force, whose slope is differentiated once more in training.
HIGHEST_DERIVATIVE = 3


class Recording:
    """Freezes a function of float64 arrays of the given shapes, as it is now.

    It computes in float64, unless the function then fails (a float32 carry in `scan`) or draws
    other random numbers. Such a function computes in the precision of the user's own calls.
    The attribute `jaxpr` holds its own copies of all arrays.
    """

    def __init__(self, function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
        self._function, self._shapes = function, shapes
        self._x64 = True
        with precise(), afresh():
            jaxpr = self._trace() if users_settings().x64 else self._trace_if_same_in_float64()
            self._x64 = jaxpr is not None
            self.jaxpr = jaxpr or self._trace()

    def __call__(self, *arguments: Array) -> Any:
        return jax.tree.unflatten(self._structure, jaxpr_as_fun(self.jaxpr)(*arguments))

    def rules(self) -> list[ClosedJaxpr]:
        """Traces its custom derivatives now. JAX would trace them later, with later globals."""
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

    def _trace_if_same_in_float64(self) -> ClosedJaxpr | None:
        try:
            jaxpr = self._trace()
        except Exception:
            # If the precision was not the cause, the user's own precision raises it again.
            return None
        return None if any(map(_draws_at_random, jaxprs.live_eqns(jaxpr))) else jaxpr

    def _trace(self) -> ClosedJaxpr:
        def call(*arguments: Array) -> Any:
            given = [argument.astype(float if self._x64 else np.float32) for argument in arguments]
            with jax.enable_x64(self._x64):
                results = jax.tree.map(jnp.asarray, self._function(*given))
            return jax.tree.map(lambda a: a.astype(float) if is_real(a) else a, results)

        inputs = [jax.ShapeDtypeStruct(shape, jnp.float64) for shape in self._shapes]
        with jax.sharding.use_abstract_mesh(users_settings().mesh):
            jaxpr, results = jax.make_jaxpr(call, return_shape=True)(*inputs)
        if is_traced(jaxpr.consts) and not is_parametric():
            raise ValueError(f"it uses {checks.TRACED_VALUE}")
        check_jaxpr(jaxpr.jaxpr)
        self._structure = jax.tree.structure(results)
        return detached(jaxpr)


def _custom_derivatives(jaxpr: ClosedJaxpr, order: int) -> Iterator[ClosedJaxpr]:
    """Yields the `custom_jvp` and `custom_vjp` rules that derivatives up to `order` would use."""
    for eqn in (eqn for part in with_nested(jaxpr) for eqn in part.eqns):
        if order and eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            try:
                rule = jaxprs.derivative_rule(eqn)
            except Exception:
                # A rule may refuse an order of derivative that nobody is going to ask for.
                continue
            yield rule
            yield from _custom_derivatives(rule, order - 1)


def _draws_at_random(eqn: JaxprEqn) -> bool:
    inner = (inner for jaxpr in with_nested(*jaxprs.called_by(eqn)) for inner in jaxpr.eqns)
    draws = any(each.primitive.name in _RANDOM_DRAWS for each in (eqn, *inner))
    return draws and RECORDED not in str(eqn.source_info.name_stack)
