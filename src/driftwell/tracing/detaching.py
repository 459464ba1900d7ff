"""Cuts a traced function loose from the arrays and the devices that it was traced with."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.core import Jaxpr, Literal
from jax.sharding import NamedSharding

from driftwell.core.arrays import Array
from driftwell.tracing.jaxprs import derivative, is_jaxpr, is_real, with_nested

_PLACEMENTS = ("reshard", "sharding_constraint", "device_put")


def detached(jaxpr: Any) -> Any:
    """A freshly traced jaxpr with NumPy copies of its arrays, and with no mesh in its types.

    It can then run on any devices, and later writes to the user's arrays do not reach it.
    """
    if any(map(_needs_replay, with_nested(jaxpr))):
        jaxpr = _replayed(jaxpr)
    for part in with_nested(jaxpr):
        if consts := getattr(part, "consts", None):
            consts[:] = map(_host_copy, consts)
    return jaxpr


def _needs_replay(jaxpr: Any) -> bool:
    """Whether it has types that no NumPy array has: those of a mesh, or of a random key."""
    made = (variable for step in jaxpr.eqns for variable in step.outvars)
    shardings = (getattr(v.aval, "sharding", None) for v in (*jaxpr.constvars, *made))
    on_mesh = any(sharding is not None and not sharding.mesh.empty for sharding in shardings)
    return on_mesh or any(map(_is_key, getattr(jaxpr, "consts", ())))


def _replayed(jaxpr: Any) -> Any:
    inputs = (variable.aval for variable in jaxpr.invars)
    types = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in inputs]
    closed = jax.make_jaxpr(partial(_replay, jaxpr))(*types)
    return closed.jaxpr if isinstance(jaxpr, Jaxpr) else closed


def _replay(jaxpr: Any, *arguments: Array) -> list[Array]:
    """Evaluates a jaxpr, less all that it says about where its arrays lie."""
    consts = map(_unplaced, getattr(jaxpr, "consts", ()))
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *arguments), strict=True))

    def read(atom: Any) -> Array:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for step in jaxpr.eqns:
        name, operands = step.primitive.name, list(map(read, step.invars))
        if name in _PLACEMENTS:
            results = operands
        elif name == "jit":
            results = _replay(step.params["jaxpr"], *operands)
        elif name == "custom_jvp_call":
            results = _replay_with_rule(step, operands)
        else:
            found = step.primitive.bind(*operands, **jax.tree.map(_parameter, step.params))
            results = found if step.primitive.multiple_results else [found]
        values.update(zip(step.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _replay_with_rule(step: Any, operands: list[Array]) -> list[Array]:
    function = jax.custom_jvp(partial(_replay, step.params["call_jaxpr"]))

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
        varied = filter(is_real, tangents[step.params["num_consts"] :])
        with step.ctx.manager:
            jaxpr = derivative(step)
        found = _replay(jaxpr, *primals, *varied)
        results, changes = found[: len(step.outvars)], iter(found[len(step.outvars) :])
        return results, [
            next(changes) if is_real(result) else np.zeros(result.shape, jax.dtypes.float0)
            for result in results
        ]

    return function(*operands)


def _parameter(value: Any) -> Any:
    if isinstance(value, NamedSharding):
        return None
    return _replayed(value) if is_jaxpr(value) else value


def _unplaced(array: Array) -> Array:
    if not _is_key(array):
        return _host_copy(array)
    with jax.ensure_compile_time_eval():
        words = _host_copy(jax.random.key_data(array))
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(array))


def _host_copy(array: Array) -> Array:
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        with jax.ensure_compile_time_eval():
            return multihost_utils.process_allgather(array, tiled=True)
    # JAX's own subclass of NumPy's arrays records a weak type, which must be kept.
    return np.array(array, subok=True)


def _is_key(array: Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
