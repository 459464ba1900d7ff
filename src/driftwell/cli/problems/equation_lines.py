"""States each kind of equation in a problem file as lines of mathematics."""

from collections.abc import Callable
from typing import Any

from driftwell.cli.problems.equation_tables import energy_table
from driftwell.cli.problems.notation import MOST_ENTRIES, Notation, first_lines
from driftwell.cli.problems.toml_table import Table
from driftwell.cli.problems.typesetter import product
from driftwell.report import mathml
from driftwell.report.mathml import (
    MINUS,
    THIN_SPACE,
    Line,
    bold,
    equated,
    fenced,
    operator,
    row,
    sentence,
    subscript,
)

TIME, PARTIAL, NABLA = mathml.word("t"), mathml.upright("∂"), mathml.upright("∇")
OTHER = mathml.mark("\N{PRIME}")


def _fokker_planck(top: Table, notation: Notation) -> list[Line]:
    """Returns the SDE, one variable to a line, and then what its symbols mean."""
    names, symbols = notation.scope.variables, notation.formulas.symbols
    notation.define({f"{x}_other": mathml.power(symbols[x], OTHER) for x in names})
    noises, remarks = (_noise if "noise" in top else _diffusion)(top, notation)
    drifts, forces = (notation.by_variable(top.get(key, 0)) for key in ("drift", "interaction"))
    lines = []
    for variable, drift, force, noise in zip(
        notation.variables, drifts, forces, noises, strict=True
    ):
        terms = [_drift_term(drift, force, notation), *noise]
        lines.append(equated(_differential(variable), _sum(terms)))
    if "interaction" in top:
        remarks.append(
            sentence("⟨ ⟩ averages over another particle, whose variables have a prime.")
        )
    if "killing" in top:
        remarks.append(
            [*sentence("Paths are killed at the rate "), *notation.value(top.get("killing"))]
        )
    return first_lines(lines) + remarks


def _drift_term(drift: Any, force: Any, notation: Notation) -> Line:
    if _is_number(force, 0):
        return _times(drift, _differential(TIME), notation)
    own = [] if _is_number(drift, 0) else notation.formulas.line(drift)
    total = _sum([own, [fenced(notation.formulas.whole(force), "⟨⟩")]])
    return _followed(mathml.in_brackets(total) if own else total, _differential(TIME))


def _noise(top: Table, notation: Notation) -> tuple[list[list[Line]], list[Line]]:
    """Returns the random terms of each variable's SDE, and remarks on them."""
    calculus = str(top.get("calculus", "ito")).lower()
    joint = operator("∘") * (calculus == "stratonovich")
    sources = notation.sources(top.get("noise"))
    if sources.ndim == 2:
        labels = [subscript(notation.wiener, mathml.number(k + 1)) for k in range(sources.shape[1])]
        rows = [list(zip(own, labels, strict=True)) for own in sources]
    else:
        pairs = zip(notation.by_variable(top.get("noise")), _wieners(notation), strict=True)
        rows = [[pair] for pair in pairs]
    terms = []
    for own in rows:
        found = [_times(size, _differential(w), notation, joint, first=False) for size, w in own]
        found = [term for term in found if term]
        terms.append(found[:MOST_ENTRIES] + [[mathml.mark("…")]] * (len(found) > MOST_ENTRIES))
    return terms, _about_noise(notation, terms, "Stratonovich" if joint else "Itô")


def _diffusion(top: Table, notation: Notation) -> tuple[list[list[Line]], list[Line]]:
    """Returns what `_noise` does. A full matrix is shown by itself, since it has no simple root."""
    source, two = top.get("diffusion"), mathml.number(2)
    if (sources := notation.sources(source)).ndim == 2 and sources.size > 1:
        noise = mathml.root(two + bold("D")) + THIN_SPACE + _differential(bold("W"))
        terms = [[[subscript(fenced(noise), variable)]] for variable in notation.variables]
        remark = [bold("W"), *sentence(" is a vector of independent Wiener processes (Itô).")]
        return terms, [equated(bold("D"), notation.value(source)), remark]
    terms = []
    for size, wiener in zip(notation.by_variable(source), _wieners(notation), strict=True):
        root = mathml.root(product(two, row(*notation.formulas.factor(size, first=False))))
        terms.append([] if _is_number(size, 0) else [_followed([root], _differential(wiener))])
    return terms, _about_noise(notation, terms, "Itô")


def _wieners(notation: Notation) -> list[str]:
    if len(notation.variables) == 1:
        return [notation.wiener]
    return [subscript(notation.wiener, variable) for variable in notation.variables]


def _about_noise(notation: Notation, terms: list[list[Line]], calculus: str) -> list[Line]:
    count = sum(map(len, terms))
    text = " are independent Wiener processes" if count > 1 else " is a Wiener process"
    line = [*sentence("The " * (count > 1)), notation.wiener, *sentence(f"{text} ({calculus}).")]
    return [line] if count else []


def _porous_medium(top: Table, notation: Notation) -> list[Line]:
    pressure = mathml.power(notation.density, notation.formulas.whole(top.get("m")))
    second = subscript(PARTIAL, notation.point * 2)
    spreading = (second if len(notation.variables) == 1 else mathml.upright("Δ")) + fenced(pressure)
    if "drift" not in top:
        return [equated(_rate(notation), [spreading])]
    outflow, lines = _transport(top.get("drift"), notation.unused("b", "a"), notation)
    return [equated(_rate(notation), [spreading, operator(MINUS) + outflow]), *lines]


def _continuity(top: Table, notation: Notation) -> list[Line]:
    log = row(mathml.word("log"), THIN_SPACE, notation.density)
    symbols = {"density": notation.density, "log_density": fenced(log)}
    for name, x in zip(notation.scope.variables, notation.variables, strict=True):
        symbols[f"score_{name}"] = fenced(subscript(PARTIAL, x) + THIN_SPACE + log)
        symbols[f"mean_{name}"] = fenced(x, "⟨⟩")
    notation.define(symbols)
    outflow, lines = _transport(top.get("velocity"), notation.unused("v", "u", "c"), notation)
    return [equated(_rate(notation), [operator(MINUS, "prefix") + outflow]), *lines]


def _transport(source: object, symbol: str, notation: Notation) -> tuple[str, list[Line]]:
    """Returns the divergence of a velocity's flux, and a line for each of its components."""
    names = [subscript(symbol, x) for x in notation.variables]
    pairs = zip(names if len(names) > 1 else [symbol], notation.by_variable(source), strict=True)
    lines = [equated(name, notation.formulas.line(formula)) for name, formula in pairs]
    return _divergence(symbol + THIN_SPACE + notation.density, notation), first_lines(lines)


def _gradient_flow(top: Table, notation: Notation) -> list[Line]:
    """Returns the flow, its energy, and the functions in that."""
    table, formulas, p, x = energy_table(top), notation.formulas, notation.density, notation.point
    energy, other = notation.unused("F", "E"), mathml.power(x, OTHER)
    integral, dx = operator("∫", "prefix"), _differential(x)
    terms, lines = [], []

    def function(key: str, *names: str) -> str:
        symbol = notation.unused(*names)
        lines.append(equated(symbol + fenced(x), notation.value(table.get(key))))
        return symbol

    if "potential" in table:
        terms.append([integral, function("potential", "V", "U"), p, dx])
    if "interaction" in table:
        kernel = function("interaction", "W", "K") + fenced(x + operator(MINUS) + other)
        half = mathml.fraction(mathml.number(1), mathml.number(2)) + operator("∬", "prefix")
        terms.append([half, kernel, p + fenced(x), p + fenced(other), dx, _differential(other)])
    if "entropy" in table:
        factor = row(*formulas.factor(table.get("entropy"), first=False))
        terms.append([factor, integral, p, mathml.word("log"), p, dx])
    if "internal" in table:
        m = formulas.whole(table.get("internal"))
        pressure = mathml.fraction(mathml.power(p, m), m + operator(MINUS) + mathml.number(1))
        terms.append([integral, pressure, dx])
    delta = mathml.word("δ")
    gradient = NABLA if len(notation.variables) > 1 else subscript(PARTIAL, x)
    flux = p + THIN_SPACE + gradient + mathml.fraction(delta + energy, delta + p)
    total = _sum([[THIN_SPACE.join(factors)] for factors in terms])
    flow = equated(_rate(notation), [_divergence(flux, notation)])
    return [flow, equated(energy + fenced(p, "[]"), total), *lines]


def _rate(notation: Notation) -> str:
    return subscript(PARTIAL, TIME) + notation.density


def _divergence(flux: str, notation: Notation) -> str:
    if len(notation.variables) == 1:
        return row(subscript(PARTIAL, notation.point), fenced(flux))
    return row(NABLA, operator("⋅"), fenced(flux))


def _differential(symbol: str) -> str:
    # A word would run into the d.
    is_word = len(symbol.partition("</mi>")[0].rpartition(">")[2]) > 1
    return row(mathml.upright("d"), fenced(symbol) if is_word else symbol)


def _times(source: Any, step: str, notation: Notation, joint: str = "", first: bool = True) -> Line:
    """Returns a formula times a differential, or nothing if the formula is zero."""
    if _is_number(source, 0):
        return []
    if _is_number(source, 1):
        return [step]
    return _followed(notation.formulas.factor(source, first), joint + step)


def _followed(line: Line, step: str) -> Line:
    return [*line[:-1], line[-1] + THIN_SPACE + step]


def _sum(terms: list[Line]) -> Line:
    first, *others = [term for term in terms if term] or [[mathml.number(0)]]
    for lead, *rest in others:
        first = [*first, operator("+") + row(lead), *rest]
    return first


def _is_number(source: Any, value: int) -> bool:
    return source in (value, str(value))


EQUATION_LINES: dict[str, Callable[[Table, Notation], list[Line]]] = {
    "fokker_planck": _fokker_planck,
    "porous_medium": _porous_medium,
    "gradient_flow": _gradient_flow,
    "continuity": _continuity,
}
