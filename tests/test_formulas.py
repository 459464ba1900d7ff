import contextlib

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from driftwell.cli.problems.formulas import parse

VALUES = {"x": -2.0, "lambda": 3.0, "\N{MICRO SIGN}": 0.5, "e": 7.0}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x - x^3", 6),
        ("-x^2 + 2^3^2", 508),
        ("x² \N{MINUS SIGN} 1", 3),
        ("lambda * \N{MICRO SIGN}", 1.5),
        ("e", 7),
        ("1/2 + 1e-1", 0.6),
        ("Sin(pi/2)\n  + max(x, 0)", 1),
        ("where(x < 0, 4, 5) - (x > -3) + (x < 0)", 4),
        ("2^-1", 0.5),
        ("(-3 < x <= 0) + 2 * (0 < x < 1)", 1),
        ("(x < 0 and e > 1) + 2 * (x > 0 or e < 1) + 4 * (x or 0)", 5),
        (3, 3),
    ],
)
def test_values(text, value):
    assert parse("f", text, VALUES)(VALUES, np) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lamda * x", "unknown name 'lamda': did you mean 'lambda'"),
        ("X", "did you mean 'x'"),
        ("sinn(x)", "unknown function 'sinn'"),
        ("sin(x, x)", "takes 1 argument"),
        ("2x", r"2\*x"),
        ("0,25", "decimals with a point"),
        ("x # + 1", "cannot read"),
        ("np.cos(x)", "write cos in place of np.cos"),
        ("T", r"under \[parameters\]"),
        ("0<(" * 9 + "x" + ")<1" * 9, "nested"),
        ("x.real", "only numbers"),
        ("open('f')", "unknown function"),
        ("'text'", "only numbers"),
        ("-" * 300 + "x", "nested"),
        ("x" * 30_000, "over the limit"),
        ("9" * 400, "too large"),
        (True, "must be a number or a formula"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=f"^f.*{message}"):
        parse("f", text, VALUES)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from([*"x190.+-*/^%(),<[]'\\ ", "sin(", "if", "lambda", " or "]), max_size=9
    )
)
def test_any_text_gives_a_number_or_a_value_error(pieces):
    formula = None
    with contextlib.suppress(ValueError):
        formula = parse("f", "".join(pieces), VALUES)
    with np.errstate(all="ignore"):
        assert formula is None or np.asarray(formula(VALUES, np)).dtype == np.float64
