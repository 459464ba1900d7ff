"""Reads numbers and functions that are written in a problem file's variables and parameters."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.cli.problems.formulas import names_in, parse
from driftwell.cli.problems.toml_table import MISPLACED
from driftwell.cli.suggestions import suggestion
from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, namespace
from driftwell.core.parametric import is_traced


class Scope:
    """Holds the names that formulas may use. In each method, `where` names the key for errors.

    `values` take the place of some parameters' formulas. JAX may be tracing them, and then it also
    traces each number that is computed from them.
    """

    def __init__(
        self, variables: object, parameters: object, values: Mapping[str, Any] = {}
    ) -> None:
        if not isinstance(variables, list) or not isinstance(parameters, dict):
            raise ValueError('variables must be a list such as ["x", "y"], and parameters a table')
        checks.count("the number of variables", len(variables), most=checks.MAX_DIMENSION)
        taken = {"t"}
        for name in (*variables, *parameters):
            if not isinstance(name, str) or not name.isidentifier():
                raise ValueError(f"{name!r:.60} is not a name: use letters, digits and underscores")
            if (spelling := unicodedata.normalize("NFKC", name)) in taken:
                raise ValueError(f"the name {name!r} is taken, by a variable, a parameter or t")
            taken.add(spelling)
        self.variables: list[str] = variables
        self.parameters: dict[str, Any] = {}
        self.sources = parameters
        for name, source in parameters.items():
            self.parameters[name] = (
                values[name] if name in values else self.number(f"parameters.{name}", source)
            )

    def of_one(self, variable: str) -> Scope:
        """Returns the same parameters with one of the variables alone."""
        return Scope([variable], self.sources, self.parameters)

    def with_values(self, values: Mapping[str, Any]) -> Scope:
        """Returns the scope in which some parameters have these values, and the others follow."""
        return Scope(self.variables, self.sources, values)

    def parameter_name(self, where: str, name: object) -> str:
        """Returns a name if it is that of a parameter, and fails otherwise."""
        if isinstance(name, str) and name in self.parameters:
            return name
        hint = suggestion(str(name), self.parameters) if self.parameters else "add it there"
        raise ValueError(f"{where} names {name!r:.60}, which is not under [parameters]: {hint}")

    def parameters_behind(self, where: str, source: object) -> set[str]:
        """Returns the parameters that a formula reads, itself or through other parameters."""
        found, known = names_in(parse(where, source, self.parameters)), list(self.parameters)
        for place, name in reversed(list(enumerate(known))):
            if name in found:
                found |= names_in(parse(where, self.sources[name], known[:place]))
        return found

    def number(self, where: str, source: object) -> float:
        """Reads a number, or a formula in the parameters."""
        formula = parse(where, source, self.parameters)
        if is_traced([self.parameters[name] for name in names_in(formula)]):
            return formula(self.parameters, jnp)
        with np.errstate(all="ignore"):
            value = float(formula(self.parameters, np))
        if np.isnan(value):
            raise ValueError(f"{where} is not a number, found {source!r:.60}")
        return value

    def count(self, where: str, source: object) -> int | float:
        """Reads a number, and gives a whole one such as 1e4 as an exact integer."""
        if type(source) is int:
            return source
        value = self.number(where, source)
        return int(value) if value.is_integer() else value

    def numbers(self, where: str, source: object, default: float | None = None) -> Floats:
        """Reads a number, nested lists of them, or a table with one for each variable."""
        values = self.nested(where, source, self.number, default)
        return checks.real_array(where, values, infinite=True)

    def vector(self, where: str, source: object, default: float | None = None) -> Floats:
        """Reads one number for each variable. A lone number stands for all."""
        values, dim = self.numbers(where, source, default), len(self.variables)
        if values.shape not in ((), (dim,)):
            raise ValueError(
                f"{where} must have one number for each of {dim} variables, found {values.size}"
            )
        return namespace(values).broadcast_to(values, dim)

    def function(
        self,
        where: str,
        source: object,
        arguments: Sequence[str | list[str]],
        default: float | None = None,
    ) -> Callable[..., Array]:
        """Reads a formula, nested lists of them, or a table by variable, as one JAX function.

        Each of `arguments` is a scalar's name, or the names of a vector's entries.
        """
        groups = [[names] if isinstance(names, str) else names for names in arguments]
        known = [*(name for group in groups for name in group), *self.parameters]
        if taken := next((name for name in known if known.count(name) > 1), None):
            raise ValueError(f"the name {taken!r} has a meaning of its own in {where}: rename it")
        formulas = self.nested(where, source, lambda at, text: parse(at, text, known), default)
        checks.real_array(where, jax.tree.map(lambda _: 0.0, formulas))

        def evaluate(*arrays: Array) -> Array:
            values: dict[str, Any] = dict(self.parameters)
            for group, array in zip(groups, arrays, strict=True):
                values |= zip(group, jnp.atleast_1d(array), strict=True)
            return jnp.asarray(jax.tree.map(lambda formula: formula(values, jnp), formulas))

        return evaluate

    def by_variable(self, where: str, table: dict, default: object = None) -> dict[str, Any]:
        """Returns a table's entries in the order of the variables, each under its whole key."""
        if unknown := [key for key in table if key not in self.variables]:
            hint = f"{suggestion(unknown[0], self.variables)} {MISPLACED}"
            raise ValueError(f"unknown variable {unknown[0]!r} in [{where}]: {hint}")
        if default is None and (missing := [v for v in self.variables if v not in table]):
            raise ValueError(f"{where} gives nothing for the variable {missing[0]!r}")
        return {f"{where}.{name}": table.get(name, default) for name in self.variables}

    def nested(self, where: str, source: object, read: Callable, default: float | None) -> Any:
        """Calls `read` on each entry. A table becomes a list in the order of the variables."""
        if isinstance(source, list):
            entries = {f"{where}[{index}]": item for index, item in enumerate(source)}
        elif isinstance(source, dict):
            entries = self.by_variable(where, source, default)
        else:
            return read(where, source)
        return [self.nested(place, item, read, default) for place, item in entries.items()]
