"""Users' functions, traced once so that mistakes show at once and later edits change nothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, precise
from driftwell.core.programs import separated
from driftwell.core.pytrees import Compilable

# The operations with which JAX wraps a negative index round.
_INDEX_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "lt": lambda a, b: a < b,
    "add": lambda a, b: a + b,
    "select_n": lambda which, *cases: cases[int(which)] if np.ndim(which) == 0 else None,
    "convert_element_type": lambda a: a,
}


class Traced(Compilable):
    """A function of float64 arrays, frozen with the values that its globals had when traced.

    JAX caches compiled code by function identity. Without the freeze, a loop that changes a
    global parameter would silently solve its first equation again and again.
    """

    numbers, structure = ("_constants",), ("_program", "shape")

    def __init__(
        self, name: str, function: Callable[..., Any], call: str = "", /, **shapes: tuple[int, ...]
    ) -> None:
        """`call` is how error messages write the call, if not with the names of `shapes`."""
        self.name = name
        call = call or f"{name}({', '.join(shapes)})"
        if not callable(function):
            raise ValueError(f"{name} must be a function {call}, found {function!r:.80}")
        inputs = [jax.ShapeDtypeStruct(shape, jnp.float64) for shape in shapes.values()]
        given = ", ".join(f"{key} of shape {shape}" for key, shape in shapes.items())
        try:
            with precise():
                program = jax.make_jaxpr(lambda *a: _real(function(*a)))(*inputs)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ValueError(
                f"JAX cannot trace {call}: write it with jax.numpy in place of NumPy or math, "
                f"and with jnp.where in place of `if` ({_first_line(error)})"
            ) from error
        except Exception as error:
            raise ValueError(f"{call} failed on {given}: {_first_line(error)}") from error
        _refuse_index_past_end(call, given, program.jaxpr)
        self.shape: tuple[int, ...] = program.out_avals[0].shape
        with precise():
            self._program, self._constants = separated(program)
        needed = set(map(id, program.jaxpr.outvars))
        for step in reversed(program.jaxpr.eqns):
            if needed.intersection(map(id, step.outvars)):
                needed.update(map(id, step.invars))
        named = zip(shapes, program.jaxpr.invars, strict=True)
        self._read = {key for key, variable in named if id(variable) in needed}

    def __call__(self, *arguments: Array) -> Array:
        arrays = (jnp.asarray(argument, jnp.float64) for argument in arguments)
        return jnp.reshape(self._program(self._constants, *arrays), self.shape)

    def reads(self, argument: str) -> bool:
        """Whether the result depends on it."""
        return argument in self._read

    def expect(self, shape: tuple[int, ...]) -> "Traced":
        """Checks the result's shape. In one dimension, () and (1,) stand for each other."""
        if {self.shape, shape} == {(), (1,)}:
            self.shape = shape
        if self.shape != shape:
            raise ValueError(f"{self.name} must return shape {shape}, found {self.shape}")
        return self


def traced_coefficient(name: str, value: Any, dim: int) -> Traced:
    """An array, or a function of (t, x), as a function of (t, x)."""
    constant = None if callable(value) else checks.real_array(name, value)
    return Traced(name, value if constant is None else lambda t, x: constant, t=(), x=(dim,))


def _real(value: Any) -> Array:
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise TypeError("the result is complex, and must be real")
    return array.astype(jnp.float64)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _refuse_index_past_end(call: str, given: str, jaxpr: Any) -> None:
    """JAX clamps x[2] of a pair to x[1] without a word, which would solve another equation."""
    known: dict[int, Any] = {}
    for step in jaxpr.eqns:
        values = [getattr(v, "val", known.get(id(v))) for v in step.invars]
        if step.primitive.name in _INDEX_ARITHMETIC and all(v is not None for v in values):
            known[id(step.outvars[0])] = _INDEX_ARITHMETIC[step.primitive.name](*values)
        elif step.primitive.name == "dynamic_slice":
            for index, size in zip(values[1:], step.invars[0].aval.shape, strict=True):
                if index is not None and not 0 <= index < size:
                    raise ValueError(
                        f"{call} indexes past the end of an axis of length {size}, given {given}"
                    )
