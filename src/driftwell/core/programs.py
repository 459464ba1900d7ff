"""A traced function with its numbers taken out, so that other values need no compilation."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from driftwell.core.arrays import Array, precise

# The arrays that the function closes over, and all of its real scalars in one vector.
Constants = tuple[list[Array], Array]


class Program:
    """Two programs are equal if they compute the same from their constants and arguments."""

    def __init__(self, jaxpr: Any, scalar_types: list[Any], inputs: Any) -> None:
        self._jaxpr, self._scalar_types, self._inputs = jaxpr, scalar_types, inputs

    def __call__(self, constants: Constants, *arguments: Array) -> Array:
        arrays, packed = constants
        scalars = [packed[index].astype(kind) for index, kind in enumerate(self._scalar_types)]
        return jax.core.eval_jaxpr(self._jaxpr, [], *arrays, *scalars, *arguments)[0]

    @cached_property
    def _digest(self) -> str:
        def run(*inputs: Any) -> Array:
            return self(*inputs)

        with precise():
            text = jax.jit(run, keep_unused=True).lower(*self._inputs).as_text()
        # The text does not say which Python function a callback calls.
        unique = str(id(self)) if "callback" in text else ""
        digest = hashlib.sha256((text + unique).encode())
        # Nor does it hold the large arrays that a nested compiled function closes over.
        for value in _arrays_in(self._jaxpr):
            digest.update(np.asarray(value).tobytes())
        return digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Program({self._digest})"


def separated(traced: Any) -> tuple[Program, Constants]:
    """From what `jax.make_jaxpr` gives. Call it under `precise`."""
    jaxpr = traced.jaxpr
    # An exponent stays in place, where the compiler can turn it into products and roots.
    uses = [
        *(step.invars[: 1 if step.primitive.name == "pow" else None] for step in jaxpr.eqns),
        jaxpr.outvars,
    ]
    literals = [atom for atoms in uses for atom in atoms if _is_real_scalar(atom)]
    fresh = jax.make_jaxpr(lambda *_: ())(*(atom.aval for atom in literals)).jaxpr.invars
    waiting = iter(fresh)
    *operands, outputs = [[next(waiting) if _is_real_scalar(a) else a for a in use] for use in uses]
    steps = [
        step.replace(invars=[*atoms, *step.invars[len(atoms) :]])
        for step, atoms in zip(jaxpr.eqns, operands, strict=True)
    ]
    opened = type(jaxpr)(
        [],
        [*jaxpr.constvars, *fresh, *jaxpr.invars],
        outputs,
        steps,
        jaxpr.effects,
        jaxpr.debug_info._replace(arg_names=None),
    )
    arrays = [a if isinstance(a, jax.Array) else np.array(a) for a in traced.consts]
    constants = arrays, np.array([atom.val for atom in literals], np.float64)
    inputs = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), (constants, *traced.in_avals)
    )
    kinds = [atom.aval.dtype for atom in literals]
    return Program(opened, kinds, inputs), constants


def _arrays_in(jaxpr: Any) -> Iterator[Array]:
    """The numeric arrays that a jaxpr closes over, at any depth."""
    written = (a.val for step in jaxpr.eqns for a in step.invars if isinstance(a, Literal))
    for value in (*getattr(jaxpr, "consts", ()), *written):
        if np.ndim(value) and isinstance(value.dtype, np.dtype):
            yield value
    for nested in jax.tree.leaves([step.params for step in jaxpr.eqns]):
        if hasattr(nested, "eqns"):
            yield from _arrays_in(nested)


def _is_real_scalar(atom: Any) -> bool:
    return (
        isinstance(atom, Literal)
        and np.ndim(atom.val) == 0
        and np.asarray(atom.val).dtype.kind == "f"
    )
