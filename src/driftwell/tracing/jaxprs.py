"""Walks over jaxprs, which are JAX's records of traced functions."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from driftwell.core.arrays import Array


def is_jaxpr(value: Any) -> bool:
    """Whether it is a jaxpr, with or without the values that it closes over."""
    return hasattr(value, "eqns")


def nested_in(step: Any) -> Iterator[Any]:
    """The jaxprs that a step calls at any depth: helpers, branches and the bodies of loops."""
    for jaxpr in filter(is_jaxpr, jax.tree.leaves(step.params)):
        yield from with_nested(jaxpr)


def with_nested(jaxpr: Any) -> Iterator[Any]:
    """A jaxpr and all that it calls."""
    yield jaxpr
    for step in jaxpr.eqns:
        yield from nested_in(step)


def live_steps(jaxpr: Any) -> list[Any]:
    """The steps on which the results depend, from last to first."""
    needed, steps = set(map(id, jaxpr.outvars)), []
    for step in reversed(jaxpr.eqns):
        if needed.intersection(map(id, step.outvars)):
            needed.update(map(id, step.invars))
            steps.append(step)
    return steps


def values_in(jaxpr: Any) -> Iterator[np.ndarray]:
    """Every number and array that a jaxpr holds, at any depth."""
    for part in with_nested(jaxpr):
        atoms = [*(atom for step in part.eqns for atom in step.invars), *part.outvars]
        written = (atom.val for atom in atoms if isinstance(atom, Literal))
        yield from map(np.asarray, (*getattr(part, "consts", ()), *written))


def step_function(step: Any) -> Callable[..., list[Array]]:
    """One step alone, as a function of its operands."""
    inputs = jax.make_jaxpr(lambda *_: ())(*(atom.aval for atom in step.invars)).jaxpr
    steps = [step.replace(invars=inputs.invars)]
    alone = Jaxpr([], inputs.invars, step.outvars, steps, step.effects, inputs.debug_info)
    return lambda *operands: jax.core.eval_jaxpr(alone, [], *operands)


def derivative(step: Any) -> Any:
    """The jaxpr of a step's custom derivative, from its operands and their tangents.

    It gives the step's results, and then their tangents. Only real numbers have tangents.
    """
    function, types = step_function(step), [atom.aval for atom in step.invars]
    # The first operands are what the function closes over, which no rule differentiates.
    varied = [k for k in range(step.params["num_consts"], len(types)) if is_real(types[k])]

    def differentiated(operands: list[Array], tangents: list[Array]) -> Any:
        def of_varied(*values: Array) -> tuple[list[Array], list[Array]]:
            results = function(
                *(dict(enumerate(operands)) | dict(zip(varied, values, strict=True))).values()
            )
            return list(filter(is_real, results)), results

        primals = [operands[k] for k in varied]
        if step.primitive.name == "custom_jvp_call":
            _, changes, results = jax.jvp(of_varied, primals, tangents, has_aux=True)
            return results, changes
        real, pull_back, results = jax.vjp(of_varied, *primals, has_aux=True)
        return results, pull_back(real)

    return jax.make_jaxpr(differentiated)(types, [types[k] for k in varied])


def is_real(array: Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, np.floating)
