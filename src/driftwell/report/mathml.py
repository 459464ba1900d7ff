"""Builds MathML, which browsers typeset with no script. Texts are escaped, and parts are markup."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from html import escape

# Browsers do not break a formula, so a line is a list of parts between which it may wrap.
Line = list[str]

MINUS, TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"
THIN_SPACE = '<mspace width="0.17em"></mspace>'
# Each letter by its name, in either case. Unicode spells one "lamda".
GREEK = {
    spelt(unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")): letter
    for letters, spelt in (("αβγδεζηθικλμνξπρστυφχψω", str.lower), ("ΓΔΘΛΞΠΣΦΨΩ", str.title))
    for letter in letters
}


def name(text: str) -> str:
    """Sets `omega_0`, or `omega0`, as a Greek letter with a subscript."""
    if parts := re.fullmatch(r"([^_]+)_([^_]+)|([^\W\d_]+)(\d+)", text):
        base, index = filter(None, parts.groups())
        return subscript(word(GREEK.get(base, base)), word(GREEK.get(index, index)))
    return word(GREEK.get(text, text))


def distinct_names(texts: Sequence[str]) -> dict[str, str]:
    """Names that would look alike, such as `k1` and `k_1`, stay as they are spelt."""
    symbols = {text: name(text) for text in texts}
    counts = Counter(symbols.values())
    return {text: each if counts[each] == 1 else word(text) for text, each in symbols.items()}


def word(text: str) -> str:
    """Browsers set one letter in italics, and several upright."""
    return f"<mn>{escape(text)}</mn>" if text.isdigit() else f"<mi>{escape(text)}</mi>"


def upright(text: str) -> str:
    return f'<mi mathvariant="normal">{escape(text)}</mi>'


def bold(letter: str) -> str:
    case = "CAPITAL" if letter.isupper() else "SMALL"
    return upright(unicodedata.lookup(f"MATHEMATICAL BOLD {case} {letter}"))


def number(value: float, digits: int = 15) -> str:
    factor, _, exponent = f"{value:.{digits}g}".replace("-", MINUS).partition("e")
    lead = f"<mn>{factor.replace('inf', '∞')}</mn>"
    if not exponent:
        return lead
    scale = power(number(10), number(int(exponent.replace(MINUS, "-"))))
    return scale if factor == "1" else row(lead, operator(TIMES), scale)


def prose(text: str) -> str:
    """Sets words within a formula. Browsers would drop plain spaces at their ends."""
    return f"<mtext>{escape(text).replace(' ', '&nbsp;')}</mtext>"


def sentence(text: str) -> Line:
    """Sets words that may wrap at each space."""
    return [prose(each) for each in re.findall(r"\s*\S+\s*", text)]


def operator(sign: str, form: str = "infix") -> str:
    return f'<mo form="{form}">{escape(sign)}</mo>'


def mark(sign: str) -> str:
    """Sets a sign with no space around it, and at its natural size."""
    return f'<mo lspace="0" rspace="0" stretchy="false">{escape(sign)}</mo>'


def row(*parts: str) -> str:
    return f"<mrow>{''.join(parts)}</mrow>"


def fenced(inside: str, signs: Sequence[str] = "()") -> str:
    """The signs grow around a fraction or a table."""
    left, right = signs
    if "<mfrac" not in inside and "<mtable" not in inside:
        return row(mark(left), row(inside), mark(right))
    return row(operator(left, "prefix"), row(inside), operator(right, "postfix"))


def fraction(above: str, below: str) -> str:
    return f"<mfrac>{row(above)}{row(below)}</mfrac>"


def power(base: str, exponent: str) -> str:
    return f"<msup>{row(base)}{row(exponent)}</msup>"


def subscript(base: str, index: str) -> str:
    return f"<msub>{row(base)}{row(index)}</msub>"


def root(inside: str) -> str:
    return f"<msqrt>{inside}</msqrt>"


def table(rows: Sequence[Sequence[str]]) -> str:
    lines = ("".join(f"<mtd>{cell}</mtd>" for cell in cells) for cells in rows)
    return f"<mtable>{''.join(f'<mtr>{line}</mtr>' for line in lines)}</mtable>"


def listed(entries: Sequence[str]) -> Line:
    """Puts commas between entries."""
    return [*(entry + operator(",") for entry in entries[:-1]), *entries[-1:]]


def in_brackets(line: Line) -> Line:
    """Puts round brackets around a line, which may still wrap if it is long."""
    if len(line) == 1:
        return [fenced(line[0])]
    return [mark("(") + line[0], *line[1:-1], line[-1] + mark(")")]


def equated(left: str, right: Line, sign: str = "=") -> Line:
    return [left + operator(sign) + row(right[0]), *right[1:]]


def displayed(line: Line) -> str:
    """Returns a line as HTML."""
    parts = "".join(f'<math displaystyle="true">{part}</math>' for part in line)
    return f'<div class="formula">{parts}</div>'
