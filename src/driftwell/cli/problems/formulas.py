"""Formulas in problem files. They are read against a list of allowed nodes, and never executed."""

import ast
import keyword
import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

from driftwell.cli.suggestions import suggestion

LONGEST, DEEPEST = 20_000, 200
# The middle of a < x < b is read twice, so chains may nest only a few times.
CHAIN_DEPTH = 70
CONSTANTS = {"pi": math.pi, "e": math.e}
# The name in a formula: the name in NumPy, and the number of arguments.
FUNCTIONS = {
    **{
        name: (name, 1)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "log10")
    },
    **{name: (name, 1) for name in ("sqrt", "abs", "sign", "floor", "ceil")},
    **{name: (name, 1) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{f"arc{name}": (f"a{name}", 1) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ln": ("log", 1),
    "atan2": ("atan2", 2),
    "min": ("minimum", 2),
    "max": ("maximum", 2),
    "where": ("where", 3),
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
MODULES = ("np", "jnp", "numpy", "math")
RESERVED = set(keyword.kwlist) - {"and", "or"}
TYPOGRAPHY = str.maketrans(
    {"^": "**", "\N{EN DASH}": "-", "\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "·": "*"}
)

# Takes the names' values, and NumPy or jax.numpy.
Formula = Callable[[Mapping[str, Any], Any], Any]


def parse(where: str, source: object, names: Collection[str]) -> Formula:
    """`source` is a number or a text, and `where` names it in error messages."""
    if isinstance(source, bool) or not isinstance(source, int | float | str):
        raise ValueError(f"{where} must be a number or a formula in quotes, found {source!r:.60}")
    text = " ".join(str(source).translate(TYPOGRAPHY).split())
    if len(text) > LONGEST:
        raise ValueError(f"{where} has {len(text):,} characters, over the limit of {LONGEST:,}")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_as_python(text), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = " (write a product as 2*x)" if re.search(r"[\d)] ?[^\W\d]|\w \w", text) else ""
        raise ValueError(f"{where}: cannot read the formula {source!r:.80}{hint}") from None
    try:
        return _Reader(names).read(tree, 0)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{where}: {error}") from None


def _as_python(text: str) -> str:
    """Python spells names in a normal form, and would not take `lambda` as one."""
    text = re.sub(r"[²³⁴]", lambda digit: f"**{unicodedata.digit(digit[0])}", text)
    text = re.sub(r"\w+", lambda word: word[0] + "__" * (word[0] in RESERVED), text)
    # A comment sign would silently drop the rest of the formula.
    return unicodedata.normalize("NFKC", text).replace("#", "$")


class _Reader:
    def __init__(self, names: Collection[str]) -> None:
        self._names = {_as_python(name): name for name in names}

    def read(self, node: ast.expr, depth: int) -> Formula:
        if depth > DEEPEST:
            raise ValueError(f"the formula is nested more than {DEEPEST} deep")

        def apply(function: Callable[..., Any], *operands: ast.expr) -> Formula:
            parts = [self.read(operand, depth + 1) for operand in operands]
            return lambda values, xp: function(xp, *(part(values, xp) for part in parts))

        match node:
            case ast.Constant(int() | float() as literal):
                return _constant(float(literal))
            case ast.Name(name):
                return self._name(name)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int() as power)) if power < 64:
                return apply(lambda xp, a: a**power, base)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in OPERATORS
            ):
                return apply(lambda xp, a, b: 1.0 * OPERATORS[type(op)](a, b), left, right)
            case ast.Compare(low, [first, second], [middle, high]):
                tests = ast.Compare(low, [first], [middle]), ast.Compare(middle, [second], [high])
                return self.read(ast.BoolOp(ast.And(), list(tests)), depth + CHAIN_DEPTH)
            case ast.BoolOp(word, tests):
                join = operator.and_ if isinstance(word, ast.And) else operator.or_
                return apply(lambda xp, *a: 1.0 * reduce(join, (test != 0 for test in a)), *tests)
            case ast.Attribute(ast.Name(module), name) if module in MODULES:
                raise ValueError(f"write {name} in place of {module}.{name}")
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                return apply(lambda xp, a: OPERATORS[type(sign)](a), operand)
            case ast.Call(ast.Name(name), arguments, []):
                if name.lower() not in FUNCTIONS:
                    raise ValueError(f"unknown function {name!r}: {suggestion(name, FUNCTIONS)}")
                target, count = FUNCTIONS[name.lower()]
                if len(arguments) != count:
                    raise ValueError(f"{name} takes {count} argument(s), found {len(arguments)}")
                return apply(lambda xp, *a: getattr(xp, target)(*a), *arguments)
            case ast.Call(ast.Attribute() as prefixed):
                return self.read(prefixed, depth + 1)
            case ast.Tuple():
                raise ValueError("a comma is not allowed here: write decimals with a point")
        raise ValueError(
            "only numbers, names, + - * / % ^, comparisons and known functions are allowed"
        )

    def _name(self, name: str) -> Formula:
        if name in self._names:
            key = self._names[name]
            return lambda values, xp: xp.asarray(values[key])
        if name in CONSTANTS or name == "inf":
            return _constant(CONSTANTS.get(name, math.inf))
        known = [*self._names.values(), *CONSTANTS]
        # T is more likely a temperature than the time.
        hint = "define it under [parameters]" if name == "T" else suggestion(name, known)
        raise ValueError(f"unknown name {name.removesuffix('__')!r}: {hint}")


def _constant(value: float) -> Formula:
    return lambda values, xp: xp.asarray(value)
