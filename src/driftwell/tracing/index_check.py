"""JAX reads x[2] of a pair as x[1] without a word, which would solve another problem."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# How JAX works out an index. Each takes the step, and its operands in NumPy.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{
        name: lambda step, a, b: getattr(operator, step.primitive.name)(a, b)
        for name in ("lt", "add", "sub", "mul")
    },
    "select_n": lambda step, which, *cases: np.choose(np.asarray(which, int), cases),
    "convert_element_type": lambda step, a: a.astype(step.params["new_dtype"]),
    "concatenate": lambda step, *parts: np.concatenate(parts, step.params["dimension"]),
    "broadcast_in_dim": lambda step, a: _broadcast(a, **step.params),
}


def refuse_index_past_end(jaxpr: Any, operands: Sequence[Any]) -> list[Any]:
    """Follows the whole numbers among a closed jaxpr's constants. None is an unknown value."""
    inner = jaxpr.jaxpr
    given = zip((*inner.constvars, *inner.invars), (*jaxpr.consts, *operands), strict=True)
    known = {id(variable): value for variable, value in given}

    def value_of(atom: Any) -> Any:
        value = getattr(atom, "val", known.get(id(atom)))
        is_whole = value is not None and getattr(atom.aval.dtype, "kind", None) in ("b", "i", "u")
        return np.asarray(value) if is_whole else None

    for step in inner.eqns:
        name, values, results = step.primitive.name, list(map(value_of, step.invars)), []
        if name in _ARITHMETIC and all(value is not None for value in values):
            results = [_ARITHMETIC[name](step, *values)]
        elif name == "jit":
            results = refuse_index_past_end(step.params["jaxpr"], values)
        for axis, index in _indices(step, values):
            size = step.invars[0].aval.shape[axis]
            if index is not None and (past := index[(index < 0) | (index >= size)]).size:
                written = past[0] if past[0] >= 0 else past[0] - size
                raise IndexError(
                    f"it indexes past the end of an axis of length {size}, with {written}. "
                    "Indices start at 0"
                )
        known.update(zip(map(id, step.outvars), results, strict=False))
    return list(map(value_of, inner.outvars))


def _indices(step: Any, values: list[Any]) -> list[tuple[int, Any]]:
    """Axes of the first operand, with what indexes them, unless the excess may be on purpose."""
    name, params = step.primitive.name, step.params
    if name == "dynamic_slice" and all(params["slice_sizes"]):
        return list(enumerate(values[1:]))
    if name == "gather" and params["mode"].name == "PROMISE_IN_BOUNDS":
        axes = params["dimension_numbers"].start_index_map
    elif name.startswith("scatter") and params["mode"].name != "CLIP" and np.size(values[1]) == 1:
        axes = params["dimension_numbers"].scatter_dims_to_operand_dims
    else:
        return []
    return [] if values[1] is None else [(axis, values[1][..., k]) for k, axis in enumerate(axes)]


def _broadcast(value: Any, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(value, new_axes), shape)
