"""Walks over jaxprs. A jaxpr is JAX's record of a function: one equation for each operation."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from driftwell.core.arrays import Array
from driftwell.core.parametric import is_traced


def interpret[Value](
    jaxpr: Jaxpr,
    arguments: Sequence[Value],
    constant: Callable[[Array], Value],
    apply: Callable[[JaxprEqn, list[Value]], Sequence[Value]],
) -> list[Value]:
    """Runs a jaxpr on any kind of value, and returns its outputs.

    `constant` makes a value of each number or array that the jaxpr holds, and
    `apply(eqn, operands)` returns the results of one equation.
    """
    inputs = *map(constant, jaxpr.consts), *arguments
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

    def read(atom: Var | Literal) -> Value:
        return constant(atom.val) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def bind(eqn: JaxprEqn, operands: Sequence[Array]) -> list[Array]:
    """Applies the operation of an equation to other operands."""
    result = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return result if eqn.primitive.multiple_results else [result]


def type_of(atom: Var | Literal) -> ShapedArray:
    return cast(ShapedArray, atom.aval)


def is_real(value: Array | ShapedArray) -> bool:
    return jax.dtypes.issubdtype(getattr(value, "dtype", type(value)), np.floating)


def with_nested(*jaxprs: Jaxpr) -> Iterator[Jaxpr]:
    """Yields each jaxpr, and then all that it calls, at any depth."""
    for jaxpr in jaxprs:
        yield jaxpr
        for eqn in jaxpr.eqns:
            yield from with_nested(*called_by(eqn))


def called_by(eqn: JaxprEqn) -> Iterator[Jaxpr]:
    """Yields the helpers, branches and loop bodies among an equation's parameters."""
    return (value for value in jax.tree.leaves(eqn.params) if isinstance(value, Jaxpr))


def live_eqns(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Yields the equations on which the outputs depend, from last to first."""
    needed = set(map(id, jaxpr.outvars))
    for eqn in reversed(jaxpr.eqns):
        if needed.intersection(map(id, eqn.outvars)):
            needed.update(map(id, eqn.invars))
            yield eqn


def values_in(*jaxprs: Jaxpr) -> Iterator[np.ndarray]:
    """Yields every number and array that the jaxprs hold, at any depth, but for traced ones."""
    for part in with_nested(*jaxprs):
        atoms = [*(atom for eqn in part.eqns for atom in eqn.invars), *part.outvars]
        literals = (atom.val for atom in atoms if isinstance(atom, Literal))
        yield from (np.asarray(v) for v in (*part.consts, *literals) if not is_traced(v))


def derivative_rule(eqn: JaxprEqn) -> ClosedJaxpr:
    """Traces the rule of a `custom_jvp` or `custom_vjp` equation.

    The jaxpr takes the operands and then their tangents. It returns the results and then their
    tangents, or the operands' cotangents for a `custom_vjp`. Only real numbers have either.
    """
    types = list(map(type_of, eqn.invars))
    # The first operands are what the function closes over, which no rule differentiates.
    varied = [k for k in range(eqn.params["num_consts"], len(types)) if is_real(types[k])]

    def differentiated(operands: list[Array], tangents: list[Array]) -> tuple[object, object]:
        def of_varied(*values: Array) -> tuple[list[Array], list[Array]]:
            changed = dict(zip(varied, values, strict=True))
            with eqn.ctx.manager:
                results = bind(eqn, [changed.get(k, value) for k, value in enumerate(operands)])
            return list(filter(is_real, results)), results

        primals = [operands[k] for k in varied]
        if eqn.primitive.name == "custom_jvp_call":
            _, changes, results = jax.jvp(of_varied, primals, tangents, has_aux=True)
            return results, changes
        real, pull_back, results = jax.vjp(of_varied, *primals, has_aux=True)
        return results, pull_back(real)

    return jax.make_jaxpr(differentiated)(types, [types[k] for k in varied])
