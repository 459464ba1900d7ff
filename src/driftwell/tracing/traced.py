"""Traces a user's function once, so that mistakes show at once and later edits change nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from driftwell.core import checks
from driftwell.core.arrays import Array, Scalar, precise
from driftwell.core.pytrees import Compilable
from driftwell.tracing.degrees import degrees_of
from driftwell.tracing.index_check import refuse_index_past_end
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.jaxprs import live_eqns, with_nested
from driftwell.tracing.programs import extract_constants
from driftwell.tracing.recording import RECORDED, Recording


class Traced(Compilable):
    """Freezes a function of float64 arrays with the values that its globals have now.

    JAX caches compiled code by function identity. Without the freeze, a loop that changes a
    global parameter would silently solve its first equation again and again.

    `shapes` gives each argument's name and shape. Error messages write the call with those names,
    or as `call` if it is given. `value_count` is how many numbers its operations give.
    """

    numbers, structure = ("_constants",), ("_program", "shape")

    def __init__(
        self, name: str, function: Callable[..., Any], call: str = "", /, **shapes: tuple[int, ...]
    ) -> None:
        self.name = name
        call = call or f"{name}({', '.join(shapes)})"
        if not callable(function):
            raise ValueError(f"{name} must be a function {call}, found {function!r:.80}")
        if "t" in shapes and getattr(function, "__code__", None):
            first = function.__code__.co_varnames[: function.__code__.co_argcount][:2]
            if first in (("x", "t"), ("y", "t")):
                raise ValueError(f"{call} takes the time first, found {name}({', '.join(first)})")
        given = ", ".join(f"{key} of shape {shape}" for key, shape in shapes.items())
        function = unjitted(function)
        with precise(), afresh():
            with explained(call, f" on {given}"):
                recording = Recording(lambda *a: _real(function(*a)), *shapes.values())
                recording.require_repeatable()
                jaxpr = recording.jaxpr
                refuse_index_past_end(jaxpr, [None] * len(shapes))
            self._program, self._constants = extract_constants(jaxpr, recording.rules())
        self.shape: tuple[int, ...] = jaxpr.out_avals[0].shape
        results = (v for part in with_nested(jaxpr) for eqn in part.eqns for v in eqn.outvars)
        self.value_count = sum(getattr(variable.aval, "size", 0) for variable in results)
        operands = (atom for eqn in live_eqns(jaxpr) for atom in eqn.invars)
        needed = set(map(id, (*operands, *jaxpr.outvars)))
        named = zip(shapes, jaxpr.invars, strict=True)
        self._read = {key for key, variable in named if id(variable) in needed}

    def __call__(self, *arguments: Scalar) -> Array:
        arrays = (jnp.asarray(argument, jnp.float64) for argument in arguments)
        with jax.named_scope(RECORDED):
            return jnp.reshape(self._program(self._constants, *arrays), self.shape)

    @jax.jit
    def on_rows(self, *arguments: Array) -> Array:
        """Evaluates the function for each row of its last argument."""
        return jax.vmap(partial(self, *arguments[:-1]))(arguments[-1])

    def reads(self, argument: str) -> bool:
        """Tells whether the result depends on the argument of this name."""
        return argument in self._read

    @property
    def is_affine(self) -> bool:
        """Whether the result is affine in the last argument, whatever the numbers are."""
        degrees = [0] * (len(self._program.jaxpr.invars) - 1) + [1]
        return max(degrees_of(self._program.jaxpr, degrees)) <= 1

    def expect(self, shape: tuple[int, ...]) -> Traced:
        """Checks the result's shape. In one dimension, () and (1,) stand for each other."""
        if {self.shape, shape} == {(), (1,)}:
            self.shape = shape
        if self.shape != shape:
            raise ValueError(f"{self.name} must return shape {shape}, found {self.shape}")
        return self


def traced_coefficient(name: str, value: Any, dim: int) -> Traced:
    """Traces a function of (t, x), or an array as a constant function of (t, x)."""
    constant = None if callable(value) else checks.real_array(name, value)
    return Traced(name, value if constant is None else lambda t, x: constant, t=(), x=(dim,))


def unjitted(function: Any) -> Any:
    """Takes off `jax.jit`, inside which other values of the numbers would need a compilation."""
    is_jitted = type(function) is type(jax.jit(abs))
    return function.__wrapped__ if is_jitted else function


@contextmanager
def explained(call: str, given: str = "") -> Iterator[None]:
    """Turns whatever goes wrong in tracing a user's function into a ValueError of one line."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"JAX cannot trace {call}: write it with jax.numpy in place of NumPy or math, "
            f"and with jnp.where in place of `if` ({_first_line(error)})"
        ) from error
    except Exception as error:
        raise ValueError(f"{call} failed{given}: {_first_line(error)}") from error


def _real(value: Any) -> Array:
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise TypeError("the result is complex, and must be real")
    return array.astype(float)


def _first_line(error: Exception) -> str:
    line = str(error).partition("\n")[0]
    return line if type(error) in (ValueError, IndexError) else f"{type(error).__name__}: {line}"
