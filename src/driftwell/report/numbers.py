"""Writes numbers for people, with no more digits than their errors support."""

import math
from decimal import ROUND_CEILING, Context

from driftwell.report.mathml import MINUS, TIMES

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# No figure that a page shows is worth more digits.
MOST_DIGITS = 10


def short(value: float, digits: int = 2) -> str:
    """Rounds to so many digits, with a power of ten if the number is far from one."""
    text = f"{float(f'{value:.{digits}g}'):.{max(digits, 5)}g}"
    factor, _, exponent = text.partition("e")
    return factor.replace("-", MINUS).replace("inf", "∞") + _scale(int(exponent or 0))


def rounded_up(limit: float) -> float:
    """Rounds a limit to two digits, so that it stays one."""
    return float(Context(2, ROUND_CEILING).create_decimal(f"{limit:.12g}"))


def with_error(value: float, error: float) -> str:
    """Returns "1.2345 ± 0.0052", with two digits of the error. It may wrap only before the ±."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return short(value, 6)
    error = max(error, abs(value) * 10.0**-MOST_DIGITS)
    size, last = _exponent(max(abs(value), error)), _exponent(error) - 1
    shift = size if size < -4 or size > 5 or last > 0 else 0
    pair = [f"{each / 10.0**shift:z.{shift - last}f}" for each in (value, error)]
    if pair[1].startswith("0.00000"):
        pair[1] = short(error / 10.0**shift)
    text = " ±\N{NO-BREAK SPACE}".join(pair).replace("-", MINUS)
    return f"({text}){_scale(shift)}" if shift else text


def _exponent(value: float) -> int:
    return math.floor(math.log10(value))


def _scale(exponent: int) -> str:
    space = "\N{NARROW NO-BREAK SPACE}"
    return f"{space}{TIMES}{space}10{str(exponent).translate(SUPERSCRIPTS)}" if exponent else ""
