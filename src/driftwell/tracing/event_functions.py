"""Reads off a traced function the quantities that tell where it may change abruptly.

A polynomial of low degree can hide nothing between a few samples. Any other operation can, but
only near where its argument changes sign or turns round, or where it takes another branch. As in an
ODE solver's event detection, those places can be found exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from driftwell.core.arrays import Array, Scalar
from driftwell.tracing.jaxprs import bind, interpret, is_real, type_of

# An operation that is not listed is watched, which costs only time.
POLYNOMIAL = {
    *("add", "add_any", "sub", "neg", "mul", "square", "dot_general", "conv_general_dilated"),
    *("reduce_sum", "cumsum", "broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "scatter-add"),
    *("concatenate", "stack", "split", "unstack", "pad", "tile", "select_n", "stop_gradient"),
}
HIGHEST_DEGREE = 4
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "max", "min"}
# These do most of their changing where their argument is about one in size.
SATURATING = {"exp", "exp2", "expm1", "tanh", "logistic", "erf", "erfc", "atan", "cosh"}
ROUNDINGS = {"floor", "ceil", "round"}
CALLS = {"jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call"}
OPAQUE = {"while", "pure_callback", "io_callback", "ffi_call"}
# A value depends on the argument not at all, as a polynomial, or through a watched operation.
FIXED, SMOOTH, ABRUPT = range(3)


class _Tracked(NamedTuple):
    array: Array
    dependence: int = FIXED


@jax.tree_util.register_dataclass
@dataclass
class EventFunctions:
    """Holds the quantities that mark a function's events, at one value of its argument.

    Attributes:
        arguments: Each zero and each turning point of these real arrays is an event.
        branches: Each change in these integer arrays is an event.
        opaque: These operations read the argument, and cannot be looked into.
    """

    arguments: list[Array] = field(default_factory=list)
    branches: list[Array] = field(default_factory=list)
    opaque: tuple[str, ...] = field(default=(), metadata={"static": True})


def event_functions(function: Callable[[Array], object], argument: Array) -> EventFunctions:
    """Runs `function`, and collects its event functions of `argument`. It can itself be traced."""
    found = EventFunctions()
    _run(jax.make_jaxpr(function)(argument), [_Tracked(argument, SMOOTH)], found)
    return found


def signature(function: Callable[[Array], object], argument: Array, span: Array) -> Array:
    """Returns an integer that changes at each event of a scalar argument, of range `span`."""
    values, slopes = jax.jvp(lambda at: event_functions(function, at), (argument,), (span,))
    codes = list(values.branches)
    for value, slope in zip(values.arguments, slopes.arguments, strict=True):
        # The slope of a constant, such as sin^2 + cos^2, is rounding noise of either sign.
        noise = 1e3 * jnp.finfo(value.dtype).eps * jnp.nan_to_num(jnp.abs(value), posinf=0)
        codes += [_sign(value, 0), _sign(slope, noise)]
    flat = jnp.concatenate([jnp.zeros(1, int), *(code.ravel() for code in codes)])
    return (flat * np.random.default_rng(0).integers(2**62, size=len(flat))).sum()


def _sign(value: Array, noise: Scalar) -> Array:
    return (value > noise).astype(int) - (value < -noise)


def _run(jaxpr: Jaxpr, inputs: list[_Tracked], found: EventFunctions) -> list[_Tracked]:
    """Evaluates a jaxpr, and adds the event functions of its operations to `found`."""
    return interpret(jaxpr, inputs, _Tracked, lambda eqn, operands: _apply(eqn, operands, found))


def _apply(eqn: JaxprEqn, operands: list[_Tracked], found: EventFunctions) -> list[_Tracked]:
    name, params = eqn.primitive.name, eqn.params
    inputs = [operand.array for operand in operands]
    dependence = max((operand.dependence for operand in operands), default=FIXED)
    if name in CALLS and dependence:
        return _run(params.get("jaxpr") or params["call_jaxpr"], operands, found)
    if name == "cond" and dependence:
        cases = ([v.array for v in _run(case, operands[1:], found)] for case in params["branches"])
        return [_Tracked(jax.lax.select_n(inputs[0], *c), ABRUPT) for c in zip(*cases, strict=True)]
    if name == "scan" and dependence:
        return [_Tracked(result, ABRUPT) for result in _scan(eqn, inputs, found)]
    if name in OPAQUE and dependence:
        found.opaque += (name,)
    with eqn.ctx.manager:
        try:
            results = bind(eqn, jax.lax.stop_gradient(inputs) if name in OPAQUE else inputs)
        except NotImplementedError, ValueError:
            # It has no derivative, so only the signs of what follows from it are watched.
            results = bind(eqn, jax.lax.stop_gradient(inputs))
    is_watched = _watch(eqn, operands, results, found)
    return [_Tracked(result, ABRUPT if is_watched else dependence) for result in results]


def _scan(eqn: JaxprEqn, inputs: list[Array], found: EventFunctions) -> list[Array]:
    body = eqn.params["jaxpr"]
    # What is scanned over, or stacked, has one more axis outside the body than inside.
    whole, carried = (
        sum(type_of(a).ndim == b.ndim for a, b in zip(outside, inside, strict=True))
        for outside, inside in ((eqn.invars, body.in_avals), (eqn.outvars, body.out_avals))
    )

    def iteration(carry: list[Array], row: list[Array]) -> tuple[list[Array], tuple]:
        inner = EventFunctions()
        given = [_Tracked(array, ABRUPT) for array in (*inputs[: whole - carried], *carry, *row)]
        outputs = [output.array for output in _run(body, given, inner)]
        return outputs[:carried], (outputs[carried:], inner)

    first, rows = inputs[whole - carried : whole], inputs[whole:]
    last, (stacked, inner) = jax.lax.scan(
        iteration, first, rows, eqn.params["length"], eqn.params["reverse"]
    )
    found.arguments += inner.arguments
    found.branches += inner.branches
    found.opaque += inner.opaque
    return [*last, *stacked]


def _watch(
    eqn: JaxprEqn, operands: list[_Tracked], results: list[Array], found: EventFunctions
) -> bool:
    """Adds one operation's event functions to `found`, and tells whether it has any."""
    name, inputs = eqn.primitive.name, [operand.array for operand in operands]
    varies = [operand.dependence for operand in operands]
    # A product can peak where neither factor does, as t exp(-t) does.
    if name in ("mul", "div") and min(varies) and max(varies) == ABRUPT and is_real(results[0]):
        found.arguments += results
    nonlinear = operands[1:] if name == "div" else operands
    watched = [array for array, dependence in nonlinear if dependence and is_real(array)]
    if (
        not watched
        or name in POLYNOMIAL
        or (name == "integer_pow" and 0 <= eqn.params["y"] <= HIGHEST_DEGREE)
        or (name == "convert_element_type" and is_real(results[0]))
    ):
        return False
    if name in COMPARISONS:
        watched = [inputs[0] - inputs[1]]
    elif name == "clamp":
        watched = [inputs[1] - inputs[0], inputs[1] - inputs[2]]
    elif name in SATURATING:
        watched += [jnp.abs(inputs[0]) - 1]
    branches = [r for r in results if name in ROUNDINGS or jnp.result_type(r).kind in "biu"]
    # Counting the periods tells apart any two of them, which signs alone would not.
    if name == "rem":
        branches = [jnp.trunc(inputs[0] / inputs[1])]
    elif name in ("sin", "cos", "tan"):
        branches = [jnp.floor(inputs[0] / (np.pi / 2))]
    found.arguments += watched
    found.branches += [branch.astype(int) for branch in branches]
    return True
