"""Chooses the symbols in which a problem is stated, and sets its vectors and matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from driftwell.cli.problems.scope import Scope
from driftwell.cli.problems.typesetter import Typesetter
from driftwell.report import mathml
from driftwell.report.mathml import Line

# Longer lists are cut short, since the page also holds the whole file.
MOST_LINES, MOST_ENTRIES = 12, 8


class Notation:
    """Holds the markup for a scope's names, and for symbols that none of those names takes.

    Attributes:
        variables: the markup for each variable.
        point: that for all of them together.
        density, wiener: those for the density and for a Wiener process.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        names = "t", *scope.variables, *scope.parameters
        self.formulas = Typesetter(symbols := mathml.distinct_names(names))
        self.variables = [symbols[name] for name in scope.variables]
        self.point = mathml.bold("x") if len(self.variables) > 1 else self.variables[0]
        self.density, self.wiener = self.unused("p", "rho", "f"), self.unused("W", "B")

    def unused(self, *names: str) -> str:
        """Returns the first symbol that the file does not use, or else one with a tilde."""
        symbols = list(map(mathml.name, names))
        free = (symbol for symbol in symbols if symbol not in self.formulas.symbols.values())
        return next(free, mathml.power(symbols[0], mathml.mark("~")))

    def define(self, symbols: Mapping[str, str]) -> None:
        """Adds names that only some formulas may use."""
        self.formulas = Typesetter({**symbols, **self.formulas.symbols})

    def sources(self, source: object, default: Any = 0) -> np.ndarray:
        """Returns a formula, nested lists of them, or a table by variable, as an array."""
        return np.array(self.scope.nested("", source, lambda _, each: each, default), object)

    def by_variable(self, source: object, default: Any = 0) -> list[Any]:
        """Returns a formula for each variable. A lone one stands for all."""
        return list(np.resize(self.sources(source, default), len(self.variables)))

    def value(self, source: object) -> Line:
        """Sets a number, a vector or a matrix."""
        sources = self.sources(source)
        if sources.size == 1:
            return self.formulas.line(sources.item())
        if sources.ndim == 1:
            return vector(list(map(self.formulas.whole, sources[: MOST_LINES + 1])))
        corner = sources[: MOST_ENTRIES + 1, : MOST_ENTRIES + 1]
        rows = [_cut(list(map(self.formulas.whole, each)), MOST_ENTRIES) for each in corner]
        if len(rows) > MOST_ENTRIES:
            rows[-1] = [mathml.mark("⋮")] * len(rows[0])
        return [mathml.fenced(mathml.table(rows))]


def vector(entries: list[str]) -> Line:
    if len(entries) == 1:
        return entries
    return mathml.in_brackets(mathml.listed(_cut(entries, MOST_LINES)))


def first_lines(lines: list[Line], most: int = MOST_LINES) -> list[Line]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], mathml.sentence(f"and {len(lines) - most} more, in the problem file")]


def _cut(entries: list[str], most: int) -> list[str]:
    return entries[:most] + [mathml.mark("…")] * (len(entries) > most)
