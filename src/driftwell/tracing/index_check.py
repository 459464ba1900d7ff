"""Refuses an index past the end. JAX reads x[2] of a pair as x[1], which is another problem."""

import operator
from collections.abc import Sequence

import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from driftwell.core.arrays import Array
from driftwell.core.parametric import is_traced
from driftwell.tracing.jaxprs import interpret, type_of

# This holds the integers that are known while tracing, and is None for any other value.
Known = np.ndarray | None


def refuse_index_past_end(jaxpr: ClosedJaxpr, arguments: Sequence[Known]) -> list[Known]:
    """Follows the known integers through a jaxpr, and checks each that is used as an index."""
    return interpret(jaxpr, arguments, _if_integer, _apply)


def _if_integer(value: Array | None) -> Known:
    if is_traced(value):
        return None
    return array if (array := np.asarray(value)).dtype.kind in "biu" else None


def _apply(eqn: JaxprEqn, operands: list[Known]) -> list[Known]:
    if eqn.primitive.name == "jit":
        return refuse_index_past_end(eqn.params["jaxpr"], operands)
    for axis, index in _indices(eqn, operands):
        size = type_of(eqn.invars[0]).shape[axis]
        if index is not None and (past := index[(index < 0) | (index >= size)]).size:
            raise IndexError(
                f"it indexes past the end of an axis of length {size}, with "
                f"{past[0] if past[0] >= 0 else past[0] - size}. Indices start at 0"
            )
    known = [operand for operand in operands if operand is not None]
    result = _evaluate(eqn, known) if len(known) == len(operands) else None
    return [_if_integer(result)] * len(eqn.outvars)


def _evaluate(eqn: JaxprEqn, operands: list[np.ndarray]) -> np.ndarray | None:
    """Computes in NumPy, with no compilation, the operations by which JAX works out an index."""
    match eqn.primitive.name:
        case "lt" | "add" | "sub" | "mul" as name:
            return getattr(operator, name)(*operands)
        case "select_n":
            return np.choose(operands[0].astype(int), operands[1:])
        case "convert_element_type":
            return operands[0].astype(eqn.params["new_dtype"])
        case "concatenate":
            return np.concatenate(operands, eqn.params["dimension"])
        case "broadcast_in_dim":
            shape, old_axes = eqn.params["shape"], eqn.params["broadcast_dimensions"]
            new_axes = [axis for axis in range(len(shape)) if axis not in old_axes]
            return np.broadcast_to(np.expand_dims(operands[0], new_axes), shape)
    return None


def _indices(eqn: JaxprEqn, values: list[Known]) -> list[tuple[int, Known]]:
    """Pairs the first operand's axes with their indices, unless an excess may be on purpose."""
    name, params = eqn.primitive.name, eqn.params
    if name == "dynamic_slice" and all(params["slice_sizes"]):
        return list(enumerate(values[1:]))
    if len(values) < 2 or (index := values[1]) is None:
        return []
    if name == "gather" and params["mode"].name == "PROMISE_IN_BOUNDS":
        axes = params["dimension_numbers"].start_index_map
    elif name.startswith("scatter") and params["mode"].name != "CLIP" and index.size == 1:
        axes = params["dimension_numbers"].scatter_dims_to_operand_dims
    else:
        return []
    return [(axis, index[..., k]) for k, axis in enumerate(axes)]
