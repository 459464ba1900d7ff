"""A program is a traced function with its numbers taken out, so that other values share code."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxpr_as_fun

from driftwell.core.arrays import Array, precise
from driftwell.core.parametric import is_traced
from driftwell.tracing.jaxprs import type_of, values_in

# These are the arrays that a function closes over, and all of its real scalars in one vector.
Constants = tuple[Sequence[Array], Array]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Computes a result from constants and arguments. Programs that compute the same are equal.

    `jaxpr` takes the arrays, the scalars (of `scalar_types`) and the arguments. `rules` holds its
    custom derivatives, and `input_types` the shapes and types of one call.
    """

    jaxpr: ClosedJaxpr
    rules: list[ClosedJaxpr]
    scalar_types: list[np.dtype]
    input_types: tuple

    def __call__(self, constants: Constants, *arguments: Array) -> Array:
        arrays, packed = constants
        scalars = [packed[index].astype(kind) for index, kind in enumerate(self.scalar_types)]
        return jaxpr_as_fun(self.jaxpr)(*arrays, *scalars, *arguments)[0]

    @cached_property
    def digest(self) -> str:
        """Identifies the program. Checkpoints are matched by it, so it must never change."""

        def run(constants: Constants, *arguments: Array) -> Array:
            return self(constants, *arguments)

        with precise():
            text = jax.jit(run, keep_unused=True).lower(*self.input_types).as_text()
        # That text leaves out the rules for derivatives, and the large arrays in helpers.
        text += "".join(map(str, self.rules))
        # Nor does it say which Python function a callback calls.
        unique = uuid.uuid4().hex if "callback" in text else ""
        digest = hashlib.sha256((text + unique).encode())
        for value in (*filter(np.ndim, values_in(self.jaxpr)), *values_in(*self.rules)):
            digest.update(value.tobytes())
        return digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.digest == other.digest

    def __repr__(self) -> str:
        return f"Program({self.digest})"


def extract_constants(closed: ClosedJaxpr, rules: list[ClosedJaxpr]) -> tuple[Program, Constants]:
    """Turns the arrays and the real scalars of a jaxpr into inputs. Call it under `precise`."""
    scalars: dict[Var, Literal] = {}

    def as_input(atom: Var | Literal) -> Var | Literal:
        if not isinstance(atom, Literal) or type_of(atom).ndim or type_of(atom).dtype.kind != "f":
            return atom
        scalars[variable := Var(atom.aval)] = atom
        return variable

    eqns = []
    for eqn in closed.eqns:
        # An exponent stays in place, where the compiler can turn it into products and roots.
        n = 1 if eqn.primitive.name == "pow" else len(eqn.invars)
        eqns.append(eqn.replace(invars=[*map(as_input, eqn.invars[:n]), *eqn.invars[n:]]))
    outputs = list(map(as_input, closed.outvars))
    inputs = [*closed.constvars, *scalars, *closed.invars]
    debug_info = closed.debug_info._replace(arg_names=None)
    jaxpr = ClosedJaxpr(Jaxpr([], inputs, outputs, eqns, closed.effects, debug_info), [])
    packed = np.array([atom.val for atom in scalars.values()], np.float64)
    constants = [c if is_traced(c) else np.asarray(c) for c in closed.consts], packed
    input_types = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), (constants, *closed.in_avals)
    )
    return Program(jaxpr, rules, [type_of(v).dtype for v in scalars], input_types), constants
