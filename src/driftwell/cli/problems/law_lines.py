"""States a problem file's [initial] and [domain] tables as lines of mathematics."""

import numpy as np

from driftwell.cli.problems.law_tables import (
    GAUSSIAN_KEYS,
    NAMED_LAWS,
    STARTS,
    domain_table,
    is_by_variable,
    mixture_tables,
    start_table,
)
from driftwell.cli.problems.notation import Notation, first_lines, vector
from driftwell.cli.problems.toml_table import Table
from driftwell.distributions.domains import Domain
from driftwell.report import mathml
from driftwell.report.mathml import Line, equated, operator, sentence

LAW_NAMES = {name.lower(): name for name in (*NAMED_LAWS, "Gaussian", "Uniform", "Barenblatt")}
WALLS = {"no_flux": "reflects", "absorbing": "absorbs"}


def start_lines(content: dict, notation: Notation) -> list[Line]:
    scope = notation.scope
    if is_by_variable(content, scope):
        lines = (
            start_lines(content[name], Notation(scope.of_one(name))) for name in scope.variables
        )
        return [*first_lines([line for own in lines for line in own]), sentence("independently")]
    kind, table = start_table(content, "initial")
    if kind == "density":
        exponent = mathml.in_brackets(notation.value(table.get("log_density")))
        left = notation.density + mathml.fenced(notation.point)
        return [equated(left, [mathml.word("exp") + exponent[0], *exponent[1:]], "∝")]
    if kind == "point":
        places = list(map(notation.formulas.whole, notation.by_variable(table.get("at"))))
        return [equated(notation.point, vector(places))]
    drawn_from = notation.point + operator("\N{TILDE OPERATOR}")
    if kind == "samples":
        return [[drawn_from, *sentence(f"{len(table.get('points')):,} points of equal weight")]]
    if kind == "mixture":
        keys = "weight", *GAUSSIAN_KEYS
        parts = [_law("Gaussian", part, keys, notation) for part in mixture_tables(table)]
        return [[drawn_from, *sentence("a mixture of")], *first_lines(parts)]
    return [[drawn_from, *_law(LAW_NAMES[kind], table, STARTS[kind][0], notation)]]


def _law(name: str, table: Table, keys: tuple[str, ...], notation: Notation) -> Line:
    """Sets a law with its arguments under the names that the file gives them."""
    line: Line = []
    for key in (key for key in keys if key in table):
        line = [*line[:-1], line[-1] + operator(",")] if line else line
        line += equated(mathml.name(key), notation.value(table.get(key)))
    first, *others = mathml.in_brackets(line)
    return [mathml.word(name) + first, *others]


def domain_lines(content: object, domain: Domain, notation: Notation) -> list[Line]:
    """Gives each variable that has a bound a line."""
    table, lines = domain_table(content)[1], []
    bounds = [notation.by_variable(table.get(key, 0)) for key in ("low", "high")]
    for k, variable in enumerate(notation.variables):
        is_bounded = [
            bool(np.isfinite(ends[k]) or motion)
            for ends, motion in zip((domain.low, domain.high), domain.motions, strict=True)
        ]
        if not any(is_bounded):
            continue
        kinds = domain.boundaries[:, k].tolist()
        low, high = (notation.formulas.whole(own[k]) for own in bounds)
        span = (low + operator("≤")) * is_bounded[0] + variable
        span += (operator("<" if domain.wraps[k] else "≤") + high) * is_bounded[1]
        lines.append([span + mathml.prose(", "), *sentence(_walls(kinds, is_bounded))])
    if len(lines) == len(notation.variables):
        return first_lines(lines)
    return [*first_lines(lines), sentence("no other bounds" if lines else "the whole space")]


def _walls(kinds: list[str], is_bounded: list[bool]) -> str:
    if "periodic" in kinds:
        return "periodic"
    if not all(is_bounded):
        return f"the wall {WALLS[kinds[is_bounded.index(True)]]}"
    if kinds[0] == kinds[1]:
        return f"each wall {WALLS[kinds[0]]}"
    return f"the low wall {WALLS[kinds[0]]} and the high one {WALLS[kinds[1]]}"
