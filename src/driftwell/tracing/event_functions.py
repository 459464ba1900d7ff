"""Reads off a traced program the quantities that tell where it may change abruptly.

A polynomial of low degree can hide nothing between a few samples. Any other operation can, but
only near where its argument changes sign or turns round, or where it takes another branch. As in an
ODE solver's event detection, those places can be found exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from driftwell.core.arrays import Array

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
# How a value depends on the argument: not at all, as a polynomial, or through a watched operation.
FIXED, SMOOTH, ABRUPT = range(3)


@jax.tree_util.register_dataclass
@dataclass
class EventFunctions:
    """What is watched, for one value of a program's argument.

    Attributes:
        arguments: real arrays, whose zeros and turning points are events.
        branches: whole numbers, each change of which is an event.
        opaque: names of operations that read the argument, and that cannot be looked into.
    """

    arguments: list[Array] = field(default_factory=list)
    branches: list[Array] = field(default_factory=list)
    opaque: tuple[str, ...] = field(default=(), metadata={"static": True})


def event_functions(function: Callable[[Array], Any], argument: Array) -> EventFunctions:
    """Runs `function`, and collects what depends on `argument`. It can itself be traced."""
    found = EventFunctions()
    _run(jax.make_jaxpr(function)(argument), [argument], [SMOOTH], found)
    return found


def signature(function: Callable[[Array], Any], argument: Array, span: Array) -> Array:
    """One integer that changes at each event, for a scalar argument that ranges over `span`."""
    values, slopes = jax.jvp(lambda at: event_functions(function, at), (argument,), (span,))
    codes = list(values.branches)
    for value, slope in zip(values.arguments, slopes.arguments, strict=True):
        # The slope of a constant, such as sin^2 + cos^2, is rounding noise of either sign.
        noise = 1e3 * jnp.finfo(value.dtype).eps * jnp.nan_to_num(jnp.abs(value), posinf=0)
        codes += [_sign(value, 0), _sign(slope, noise)]
    flat = jnp.concatenate([jnp.zeros(1, int), *(code.ravel() for code in codes)])
    return (flat * np.random.default_rng(0).integers(2**62, size=len(flat))).sum()


def _sign(value: Array, noise: Array) -> Array:
    return (value > noise).astype(int) - (value < -noise)


def _run(
    program: Any, inputs: list[Array], varies: list[int], found: EventFunctions
) -> tuple[list[Array], list[int]]:
    """The outputs of a jaxpr, and how each varies, given that for its inputs."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values |= dict(zip(jaxpr.invars, inputs, strict=True))
    varying = dict(zip(jaxpr.invars, varies, strict=True))

    def read(atoms: list[Any]) -> tuple[list[Array], list[int]]:
        return (
            [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms],
            [FIXED if isinstance(atom, Literal) else varying.get(atom, FIXED) for atom in atoms],
        )

    for step in jaxpr.eqns:
        results, flags = _step(step, *read(step.invars), found)
        values |= dict(zip(step.outvars, results, strict=True))
        varying |= dict(zip(step.outvars, flags, strict=True))
    return read(jaxpr.outvars)


def _step(
    step: Any, inputs: list[Array], varies: list[int], found: EventFunctions
) -> tuple[list[Array], list[int]]:
    name, params = step.primitive.name, step.params
    if name in CALLS and any(varies):
        return _run(params.get("jaxpr") or params["call_jaxpr"], inputs, varies, found)
    if name == "cond" and any(varies):
        cases = [_run(case, inputs[1:], varies[1:], found)[0] for case in params["branches"]]
        results = [jax.lax.select_n(inputs[0], *outputs) for outputs in zip(*cases, strict=True)]
    elif name == "scan" and any(varies):
        results = _scan(step, inputs, found)
    else:
        if name in OPAQUE and any(varies):
            found.opaque += (name,)
        try:
            results = _bind(step, jax.lax.stop_gradient(inputs) if name in OPAQUE else inputs)
        except (NotImplementedError, ValueError):
            # It has no derivative, so only the signs of what follows from it are watched.
            results = _bind(step, jax.lax.stop_gradient(inputs))
        if not _watch(name, params, inputs, varies, results, found):
            return results, [max(varies, default=FIXED)] * len(results)
    return results, [ABRUPT] * len(results)


def _bind(step: Any, inputs: list[Array]) -> list[Array]:
    with step.ctx.manager:
        result = step.primitive.bind(*inputs, **step.primitive.get_bind_params(step.params))
    return result if step.primitive.multiple_results else [result]


def _scan(step: Any, inputs: list[Array], found: EventFunctions) -> list[Array]:
    body = step.params["jaxpr"]
    # What is scanned over, or stacked, has one more axis outside the body than inside.
    whole, carried = (
        sum(a.aval.ndim == b.ndim for a, b in zip(outside, inside, strict=True))
        for outside, inside in ((step.invars, body.in_avals), (step.outvars, body.out_avals))
    )

    def turn(carry: list[Array], row: list[Array]) -> tuple[list[Array], Any]:
        inner = EventFunctions()
        given = [*inputs[: whole - carried], *carry, *row]
        outputs = _run(body, given, [ABRUPT] * len(given), inner)[0]
        return outputs[:carried], (outputs[carried:], inner)

    first, rows = inputs[whole - carried : whole], inputs[whole:]
    last, (stacked, inner) = jax.lax.scan(
        turn, first, rows, step.params["length"], step.params["reverse"]
    )
    found.arguments += inner.arguments
    found.branches += inner.branches
    found.opaque += inner.opaque
    return [*last, *stacked]


def _watch(
    name: str,
    params: dict[str, Any],
    inputs: list[Array],
    varies: list[int],
    results: list[Array],
    found: EventFunctions,
) -> bool:
    """Adds one operation's event functions, and tells whether it has any."""
    # A product can peak where neither factor does, as t exp(-t) does.
    if name in ("mul", "div") and min(varies) and max(varies) == ABRUPT and _is_real(results[0]):
        found.arguments += results
    pairs = list(zip(inputs, varies, strict=True))[1 if name == "div" else 0 :]
    watched = [value for value, flag in pairs if flag and _is_real(value)]
    if (
        not watched
        or name in POLYNOMIAL
        or (name == "integer_pow" and 0 <= params["y"] <= HIGHEST_DEGREE)
        or (name == "convert_element_type" and _is_real(results[0]))
    ):
        return False
    if name in COMPARISONS:
        watched = [inputs[0] - inputs[1]]
    elif name == "clamp":
        watched = [inputs[1] - inputs[0], inputs[1] - inputs[2]]
    elif name in SATURATING:
        watched += [jnp.abs(inputs[0]) - 1]
    branches = [r for r in results if name in ROUNDINGS or jnp.result_type(r).kind in "biu"]
    # Counting the turns tells apart any two periods, which signs alone would not.
    if name == "rem":
        branches = [jnp.trunc(inputs[0] / inputs[1])]
    elif name in ("sin", "cos", "tan"):
        branches = [jnp.floor(inputs[0] / (np.pi / 2))]
    found.arguments += watched
    found.branches += [branch.astype(int) for branch in branches]
    return True


def _is_real(value: Array) -> bool:
    return jnp.issubdtype(jax.typeof(value).dtype, jnp.floating)
