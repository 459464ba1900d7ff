"""Reads off a traced function its degree as a polynomial in some of its arguments."""

import math
from collections.abc import Sequence

from jax.extend.core import Jaxpr, JaxprEqn

from driftwell.tracing.event_functions import CALLS, POLYNOMIAL
from driftwell.tracing.jaxprs import interpret, is_real, type_of

PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}


def degrees_of(jaxpr: Jaxpr, inputs: Sequence[float]) -> list[float]:
    """Bounds the outputs' degrees, given the inputs'. What is no polynomial has an infinite one."""
    return interpret(jaxpr, inputs, lambda _: 0.0, _apply)


def _apply(eqn: JaxprEqn, operands: list[float]) -> list[float]:
    name, highest = eqn.primitive.name, max(operands, default=0.0)
    if highest and name in CALLS:
        return degrees_of(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], operands)
    keeps_degree = (
        name in POLYNOMIAL
        or (name == "div" and not operands[1])
        or (name == "convert_element_type" and is_real(type_of(eqn.outvars[0])))
    )
    if name in PRODUCTS:
        highest = sum(operands)
    elif highest and (name == "square" or not keeps_degree):
        highest = math.inf
    return [highest] * len(eqn.outvars)
