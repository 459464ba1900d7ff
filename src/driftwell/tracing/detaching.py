"""Makes a traced function independent of the arrays and the devices that it was traced with."""

from functools import partial

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.sharding import NamedSharding

from driftwell.core.arrays import Array, is_key
from driftwell.core.parametric import is_traced
from driftwell.tracing import jaxprs
from driftwell.tracing.jaxprs import is_real

_PLACEMENTS = ("reshard", "sharding_constraint", "device_put")


def detached(jaxpr: ClosedJaxpr) -> ClosedJaxpr:
    """Gives a freshly traced jaxpr NumPy copies of its arrays, and types that name no mesh.

    It can then run on any devices, and later writes to the user's arrays do not reach it.
    """
    if any(map(_has_mesh_or_key, jaxprs.with_nested(jaxpr))):
        jaxpr = _retraced(jaxpr)
    for part in jaxprs.with_nested(jaxpr):
        part.consts[:] = map(_host_copy, part.consts)
    return jaxpr


def _has_mesh_or_key(jaxpr: Jaxpr) -> bool:
    """Tells whether it has types that no NumPy array has: those of a mesh, or of a random key."""
    made = (variable for eqn in jaxpr.eqns for variable in eqn.outvars)
    shardings = (getattr(v.aval, "sharding", None) for v in (*jaxpr.constvars, *made))
    on_mesh = any(sharding is not None and not sharding.mesh.empty for sharding in shardings)
    return on_mesh or any(map(is_key, jaxpr.consts))


def _retraced(jaxpr: Jaxpr) -> ClosedJaxpr:
    inputs = map(jaxprs.type_of, jaxpr.invars)
    types = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in inputs]
    return jax.make_jaxpr(partial(_replay, jaxpr))(*types)


def _replay(jaxpr: Jaxpr, *arguments: Array) -> list[Array]:
    """Evaluates a jaxpr, and ignores all that it says about where its arrays lie."""
    return jaxprs.interpret(jaxpr, arguments, _host_copy, _apply)


def _apply(eqn: JaxprEqn, operands: list[Array]) -> list[Array]:
    if eqn.primitive.name in _PLACEMENTS:
        return operands
    if eqn.primitive.name == "jit":
        return _replay(eqn.params["jaxpr"], *operands)
    if eqn.primitive.name == "custom_jvp_call":
        return _apply_with_rule(eqn, operands)
    return jaxprs.bind(eqn.replace(params=jax.tree.map(_parameter, eqn.params)), operands)


def _apply_with_rule(eqn: JaxprEqn, operands: list[Array]) -> list[Array]:
    """Rebuilds a `custom_jvp`, whose own rule would bring the mesh back."""
    function = jax.custom_jvp(partial(_replay, eqn.params["call_jaxpr"]))

    @function.defjvp
    def rule(primals: list[Array], tangents: list[Array]) -> tuple[list[Array], list[Array]]:
        varied = filter(is_real, tangents[eqn.params["num_consts"] :])
        with eqn.ctx.manager:
            jaxpr = jaxprs.derivative_rule(eqn)
        found = _replay(jaxpr, *primals, *varied)
        results, changes = found[: len(eqn.outvars)], iter(found[len(eqn.outvars) :])
        return results, [
            next(changes) if is_real(result) else np.zeros(result.shape, jax.dtypes.float0)
            for result in results
        ]

    return function(*operands)


def _parameter(value: object) -> object:
    if isinstance(value, Jaxpr):
        return _retraced(value).jaxpr
    return None if isinstance(value, NamedSharding) else value


def _host_copy(value: Array) -> Array:
    """Copies an array to NumPy. A random key is rebuilt from such a copy of its data."""
    if is_traced(value):
        return value
    if is_key(value):
        with jax.ensure_compile_time_eval():
            words = _host_copy(jax.random.key_data(value))
        return jax.random.wrap_key_data(jax.numpy.asarray(words), impl=jax.random.key_impl(value))
    if isinstance(value, jax.Array) and not value.is_fully_addressable:
        with jax.ensure_compile_time_eval():
            return multihost_utils.process_allgather(value, tiled=True)
    # Python's numbers and JAX's own subclass of NumPy's arrays record a weak type, which must stay.
    return np.array(value, subok=True) if isinstance(value, np.ndarray | jax.Array) else value
