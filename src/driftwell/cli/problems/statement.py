"""States a whole problem file as mathematics, for the pages that report on it."""

from collections.abc import Mapping

from driftwell.cli.problems.equation_lines import EQUATION_LINES
from driftwell.cli.problems.law_lines import domain_lines, start_lines
from driftwell.cli.problems.notation import Notation, first_lines, vector
from driftwell.cli.problems.scope import Scope
from driftwell.cli.problems.toml_table import Table
from driftwell.distributions.domains import Domain
from driftwell.report import mathml
from driftwell.report.mathml import Line, equated, operator, sentence
from driftwell.report.problem import Statement

MOST_PARAMETERS = 40


def statement_of(kind: str, top: Table, scope: Scope, domain: Domain) -> Statement:
    """Takes a file that has been read without error, and the `domain` that it gave."""
    notation = Notation(scope)
    equation = EQUATION_LINES[kind](top, notation)
    if kind != "fokker_planck":
        equation.append([notation.density, *sentence(" is the density.")])
    if len(scope.variables) > 1:
        equation.append(equated(notation.point, vector(notation.variables)))
    return {
        "Equation": equation,
        "Parameters": parameter_lines(scope),
        "Start": start_lines(top.get("initial"), notation),
        "Domain": domain_lines(top.get("domain", {}), domain, notation),
        "Time": _time_lines(top, notation) if "t1" in top else [],
    }


def parameter_lines(scope: Scope, unfixed: Mapping[str, str] = {}) -> list[Line]:
    """States each parameter. `unfixed` has words for those that do not take the file's values."""
    formulas, lines = Notation(scope).formulas, []
    for name, source in scope.sources.items():
        symbol = formulas.symbols[name]
        if name in unfixed:
            lines.append([symbol, *sentence(f" {unfixed[name]}")])
            continue
        line = equated(symbol, formulas.line(source))
        is_shown = len(lines) <= MOST_PARAMETERS and not _is_numeral(source)
        if is_shown and not scope.parameters_behind(name, source) & unfixed.keys():
            value = scope.parameters[name]
            sign = "=" if float(f"{value:.6g}") == value else "≈"
            line.append(operator(sign) + mathml.number(value, 6))
        lines.append(line)
    return first_lines(lines, MOST_PARAMETERS)


def _is_numeral(source: object) -> bool:
    try:
        float(str(source))
    except ValueError:
        return False
    return True


def _time_lines(top: Table, notation: Notation) -> list[Line]:
    since = mathml.number(0) + operator("≤") + mathml.word("t")
    lines = [equated(since, notation.formulas.line(top.get("t1")), "≤")]
    if jumps := top.get("breakpoints", []):
        lines.append([*sentence("with jumps at "), *notation.value(jumps)])
    return lines
