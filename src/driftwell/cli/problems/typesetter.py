"""Sets the formulas of a problem file as MathML, with no more brackets than they need."""

import ast
import re
from collections.abc import Mapping

from driftwell.cli.problems.formulas import FUNCTIONS, as_python, syntax_tree
from driftwell.report import mathml
from driftwell.report.mathml import MINUS, THIN_SPACE, Line, fenced, operator, row

# Nobody reads a formula of more characters, and it would swamp the page.
LONGEST_SHOWN = 1_500
# A bracket of so many characters fits the narrowest screen.
LONGEST_UNBROKEN = 24
CONSTANTS = {"pi": mathml.word("π"), "e": mathml.upright("e"), "inf": mathml.upright("∞")}
SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: MINUS, ast.UAdd: "+", ast.USub: MINUS},
    **{ast.Lt: "<", ast.LtE: "≤", ast.Gt: ">", ast.GtE: "≥"},
}
FENCES = {"abs": "||", "floor": "⌊⌋", "ceil": "⌈⌉"}
# How tightly an expression holds together, from the loosest.
SUM, SIGNED, PRODUCT, POWER, ATOM = range(5)


class Typesetter:
    """Sets formulas that `parse` has accepted. `symbols` holds the markup for each name."""

    def __init__(self, symbols: Mapping[str, str]) -> None:
        self.symbols = dict(symbols)
        self._by_spelling = CONSTANTS | {as_python(name): each for name, each in symbols.items()}

    def line(self, source: object) -> Line:
        """Returns a formula as a line that may wrap between its terms."""
        if len(text := str(source)) > LONGEST_SHOWN:
            return [fenced(mathml.prose(f"a formula of {len(text):,} characters"), "[]")]
        return self._terms(syntax_tree(text))

    def whole(self, source: object) -> str:
        return row(*self.line(source))

    def factor(self, source: object, first: bool = True) -> Line:
        """Returns a formula as a factor of a product. The `first` one may begin with a sign."""
        line = self.line(source)
        is_loose = _rank(syntax_tree(str(source))) < (SIGNED if first else PRODUCT)
        if not is_loose:
            return line
        return mathml.in_brackets([row(*line)] if len(str(source)) <= LONGEST_UNBROKEN else line)

    def _terms(self, node: ast.expr) -> Line:
        later = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            later.append(operator(SIGNS[type(node.op)]) + self._set(node.right, PRODUCT))
            node = node.left
        return [self._bare(node), *reversed(later)]

    def _set(self, node: ast.expr, least_rank: int = SUM) -> str:
        markup = self._bare(node)
        return fenced(markup) if _rank(node) < least_rank else markup

    def _bare(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int() | float() as value):
                return mathml.number(value)
            case ast.Name(name):
                return self._by_spelling[name]
            case ast.UnaryOp(sign, operand):
                return row(operator(SIGNS[type(sign)], "prefix"), self._set(operand, PRODUCT))
            case ast.BinOp(_, ast.Add() | ast.Sub(), _):
                return row(*self._terms(node))
            case ast.BinOp(left, ast.Mult(), right):
                return product(self._set(left, SIGNED), self._set(right, PRODUCT))
            case ast.BinOp(ast.UnaryOp(sign, above), ast.Div(), below):
                return self._bare(ast.UnaryOp(sign, ast.BinOp(above, ast.Div(), below)))
            case ast.BinOp(above, ast.Div(), below):
                return mathml.fraction(self._bare(above), self._bare(below))
            case ast.BinOp(base, ast.Pow(), exponent):
                return mathml.power(self._set(base, ATOM), self._bare(exponent))
            case ast.BinOp(left, ast.Mod(), right):
                return fenced(
                    self._set(left, POWER) + mathml.prose(" mod ") + self._set(right, POWER)
                )
            case ast.Call(ast.Name(name), arguments):
                return self._call(name.lower(), arguments)
        # What is left is a comparison, whose value is that of an indicator function.
        return row(
            mathml.upright("\N{MATHEMATICAL BOLD DIGIT ONE}"), fenced(self._test(node), "[]")
        )

    def _call(self, name: str, arguments: list[ast.expr]) -> str:
        if name == "where":
            condition = mathml.prose("if ") + self._test(arguments[0])
            cases = zip(
                map(self._bare, arguments[1:]), (condition, mathml.prose("else")), strict=True
            )
            return fenced(mathml.table(list(cases)), ("{", ""))
        inside = row(*mathml.listed(list(map(self._bare, arguments))))
        if name == "sqrt":
            return mathml.root(inside)
        if (function := FUNCTIONS[name][0]) in FENCES:
            return fenced(inside, FENCES[function])
        return row(mathml.word(name), fenced(inside))

    def _test(self, node: ast.expr) -> str:
        """Sets an expression as the condition that it is not zero."""
        match node:
            case ast.Compare(first, signs, others):
                pairs = zip(signs, map(self._bare, others), strict=True)
                return row(self._bare(first), *(operator(SIGNS[type(s)]) + x for s, x in pairs))
            case ast.BoolOp(joint, tests):
                parts = (
                    fenced(self._test(test)) if isinstance(test, ast.BoolOp) else self._test(test)
                    for test in tests
                )
                return row(mathml.prose(f" {type(joint).__name__.lower()} ").join(parts))
        return row(self._bare(node), operator("≠"), mathml.number(0))


def product(left: str, right: str) -> str:
    """Puts a dot only where words or numbers would otherwise run together."""
    before, after = (re.sub("<[^>]*>", " ", markup).split() for markup in (left, right))
    follows_word, is_word = (bool(re.match(r"[^\W\d]\w", each)) for each in (before[-1], after[0]))
    # A number and then a fraction would read as their sum.
    is_numeric = after[0][0].isdigit() or right.replace("<mrow>", "").startswith("<mfrac")
    is_close = follows_word or is_numeric or (is_word and before[-1].isalpha())
    return row(left, operator("⋅") if is_close else THIN_SPACE, right)


def _rank(node: ast.expr) -> int:
    match node:
        case ast.BinOp(_, ast.Add() | ast.Sub(), _):
            return SUM
        case ast.UnaryOp() | ast.BinOp(ast.UnaryOp(), ast.Div(), _):
            return SIGNED
        case ast.BinOp(left, ast.Mult(), _):
            return SIGNED if _rank(left) == SIGNED else PRODUCT
        case ast.BinOp(_, ast.Div(), _):
            return PRODUCT
        case ast.BinOp(_, ast.Pow(), _):
            return POWER
        case ast.Constant(int() | float() as value) if "e" in f"{value:.15g}":
            return PRODUCT
    return ATOM
