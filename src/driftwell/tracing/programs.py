"""A traced function with its numbers taken out, so that other values need no compilation."""

import hashlib
import uuid
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from driftwell.core.arrays import Array, precise
from driftwell.tracing.jaxprs import values_in

# The arrays that the function closes over, and all of its real scalars in one vector.
Constants = tuple[list[Array], Array]


class Program:
    """Two programs are equal if they compute the same from their constants and arguments."""

    def __init__(self, jaxpr: Any, rules: list[Any], scalar_types: list[Any], inputs: Any) -> None:
        self._jaxpr, self._rules = jaxpr, rules
        self._scalar_types, self._inputs = scalar_types, inputs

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
        # That text leaves out the rules for derivatives, and the large arrays in helpers.
        text += "".join(map(str, self._rules))
        # Nor does it say which Python function a callback calls.
        unique = uuid.uuid4().hex if "callback" in text else ""
        digest = hashlib.sha256((text + unique).encode())
        for value in filter(np.ndim, values_in(self._jaxpr)):
            digest.update(value.tobytes())
        for value in (value for rule in self._rules for value in values_in(rule)):
            digest.update(value.tobytes())
        return digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Program({self._digest})"


def separated(traced: Any, rules: list[Any]) -> tuple[Program, Constants]:
    """From the jaxpr and the rules of a `Recording`. Call it under `precise`."""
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
    arrays = list(map(np.asarray, traced.consts))
    constants = arrays, np.array([atom.val for atom in literals], np.float64)
    inputs = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), (constants, *traced.in_avals)
    )
    kinds = [atom.aval.dtype for atom in literals]
    return Program(opened, rules, kinds, inputs), constants


def _is_real_scalar(atom: Any) -> bool:
    return (
        isinstance(atom, Literal)
        and np.ndim(atom.val) == 0
        and np.asarray(atom.val).dtype.kind == "f"
    )
