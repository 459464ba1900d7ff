"""Reads the formulas of problem files against a list of allowed nodes, and never executes them."""

import ast
import keyword
import math
import operator
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from driftwell.cli.suggestions import suggestion

LONGEST, DEEPEST = 20_000, 200
# The middle of a < x < b is evaluated twice, so a chain counts as this many levels of nesting.
CHAIN_DEPTH = 70
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}
TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Each name in a formula has a name in NumPy, and a number of arguments.
FUNCTIONS = {
    **{name: (name, 1) for name in (*TRIGONOMETRIC, "exp", "log", "log10", "sqrt")},
    **{name: (name, 1) for name in ("abs", "sign", "floor", "ceil")},
    **{prefix + name: (f"a{name}", 1) for prefix in ("a", "arc") for name in TRIGONOMETRIC},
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

# A formula takes the names' values, and NumPy or jax.numpy.
Formula = Callable[[Mapping[str, Any], Any], Any]


def parse(where: str, source: object, names: Collection[str]) -> Formula:
    """Reads a number, or a text that may use `names`. Error messages call it `where`."""
    if isinstance(source, bool) or not isinstance(source, int | float | str):
        raise ValueError(f"{where} must be a number or a formula in quotes, found {source!r:.60}")
    text = _tidied(str(source))
    if len(text) > LONGEST:
        raise ValueError(f"{where} has {len(text):,} characters, over the limit of {LONGEST:,}")
    try:
        tree = syntax_tree(text)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        hint = " (write a product as 2*x)" if re.search(r"[\d)] ?[^\W\d]|\w \w", text) else ""
        raise ValueError(f"{where}: cannot read the formula {source!r:.80}{hint}") from None
    formula = partial(_evaluate, tree, 0, {as_python(name): name for name in names})
    try:
        # One trial visits every node, and so finds every mistake.
        with np.errstate(all="ignore"):
            formula(dict.fromkeys(names, 1.0), np)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{where}: {error}") from None
    return formula


def names_in(formula: Formula) -> set[str]:
    """Returns the names that a formula reads."""
    values: dict[str, float] = defaultdict(lambda: 1.0)
    with np.errstate(all="ignore"):
        formula(values, np)
    return set(values)


def syntax_tree(text: str) -> ast.expr:
    """Returns a formula's tree, whose nodes are not yet checked."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(as_python(_tidied(text)), mode="eval").body


def _tidied(text: str) -> str:
    return " ".join(text.translate(TYPOGRAPHY).split())


def as_python(text: str) -> str:
    """Respells a text for Python's parser, which normalises names and refuses `lambda` as one."""
    text = re.sub(r"[²³⁴]", lambda digit: f"**{unicodedata.digit(digit[0])}", text)
    text = re.sub(r"\w+", lambda word: word[0] + "__" * (word[0] in RESERVED), text)
    # A comment sign would silently drop the rest of the formula.
    return unicodedata.normalize("NFKC", text).replace("#", "$")


def _evaluate(node: ast.expr, depth: int, names: dict[str, str], values: Mapping, xp: Any) -> Any:
    """Computes the value of an allowed node. `names` maps Python's spellings to the file's."""
    if depth > DEEPEST:
        raise ValueError(f"the formula is nested more than {DEEPEST} deep")
    value = partial(_evaluate, depth=depth + 1, names=names, values=values, xp=xp)
    match node:
        case ast.Constant(int() | float() as literal):
            return xp.asarray(float(literal))
        case ast.Name(name) if name in names or name in CONSTANTS:
            return xp.asarray(values[names[name]] if name in names else CONSTANTS[name])
        case ast.Name(name):
            # T is more likely a temperature than the time.
            known = [*names.values(), *CONSTANTS]
            hint = "define it under [parameters]" if name == "T" else suggestion(name, known)
            raise ValueError(f"unknown name {name.removesuffix('__')!r}: {hint}")
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](value(operand))
        case ast.BinOp(base, ast.Pow(), ast.Constant(int() as power)) if power < 64:
            return value(base) ** power
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in OPERATORS:
            return 1.0 * OPERATORS[type(op)](value(a), value(b))
        case ast.Compare(low, [first, second], [middle, high]):
            a, b = ast.Compare(low, [first], [middle]), ast.Compare(middle, [second], [high])
            return value(ast.BoolOp(ast.And(), [a, b]), depth=depth + CHAIN_DEPTH)
        case ast.BoolOp(word, tests):
            join = operator.and_ if isinstance(word, ast.And) else operator.or_
            return 1.0 * reduce(join, (test != 0 for test in list(map(value, tests))))
        case ast.Call(ast.Name(name), arguments, []):
            if name.lower() not in FUNCTIONS:
                raise ValueError(f"unknown function {name!r}: {suggestion(name, FUNCTIONS)}")
            target, count = FUNCTIONS[name.lower()]
            if len(arguments) != count:
                raise ValueError(f"{name} takes {count} argument(s), found {len(arguments)}")
            return getattr(xp, target)(*map(value, arguments))
        case ast.Call(ast.Attribute() as prefixed):
            return value(prefixed)
        case ast.Attribute(ast.Name(module), name) if module in MODULES:
            raise ValueError(f"write {name} in place of {module}.{name}")
        case ast.Tuple():
            raise ValueError("a comma is not allowed here: write decimals with a point")
    raise ValueError("only numbers, names, + - * / % ^, comparisons and functions are allowed")
