"""A problem file as mathematics."""

import re
from html import unescape
from unicodedata import normalize
from xml.etree import ElementTree

import pytest

from driftwell.cli.problems.problem_file import read_problem
from driftwell.cli.problems.scope import Scope
from driftwell.cli.problems.statement import parameter_lines
from driftwell.cli.problems.typesetter import Typesetter
from driftwell.report import mathml

LAYOUTS = {"mfrac": "{{{}/{}}}", "msup": "{}^{{{}}}", "msub": "{}_{}"}
PLAIN = str.maketrans({mathml.MINUS: "-", "⋅": ".", "\N{PRIME}": "'", "\N{TILDE OPERATOR}": "~"})


def plain(*line):
    """Reads markup back as text with no spaces. It fails on markup that is not well formed."""

    def text(node):
        parts = list(map(text, node))
        if node.tag in LAYOUTS:
            return LAYOUTS[node.tag].format(*parts)
        inside = (node.text or "") + "".join(parts)
        return f"√{{{inside}}}" if node.tag == "msqrt" else inside

    markup = "".join(line).replace("&nbsp;", " ")
    found = unescape(text(ElementTree.fromstring(f"<math>{markup}</math>")))
    found = re.sub(r"[\U0001d400-\U0001d7ff]", lambda c: normalize("NFKC", c[0]), found)
    return found.translate(PLAIN).replace(" ", "")


@pytest.mark.parametrize(
    ("formula", "shown"),
    [
        ("x - (y - 1) + (x*y)", "x-(y-1)+xy"),
        ("-(x + y)*2", "-(x+y).2"),
        ("x*-y - -x", "x(-y)-(-x)"),
        ("-x^2 + (-x)^2 + (x^2)^3", "-x^{2}+(-x)^{2}+(x^{2})^{3}"),
        ("(x/y)^2 + 2*(x/y)", "({x/y})^{2}+2.{x/y}"),
        ("-(x + 1)/(y*x)", "-{x+1/yx}"),
        ("1e-7^x + lambda*omega_0²", "(10^{-7})^{x}+λω_0^{2}"),
        ("sqrt(abs(x))*inf", "√{|x|}inf"),
        ("(0 < x <= 1 or y)*x % 2", "((1[0<x≤1ory≠0]x)mod2)"),
        ("where(x > 0, y, MAX(x, 1))", "{yifx>0max(x,1)else"),
        ("x + " * 400 + "x", "[aformulaof1,601characters]"),
    ],
)
def test_a_formula_keeps_its_meaning(formula, shown):
    names = "x", "y", "lambda", "omega_0", "inf"
    assert plain(*Typesetter({name: mathml.name(name) for name in names}).line(formula)) == shown


@pytest.fixture
def stated(tmp_path):
    def stated(text):
        (tmp_path / "p.toml").write_text(f'variables = ["x", "y"]\nt1 = "2*pi"\n{text}')
        statement = read_problem(tmp_path / "p.toml").statement
        return [plain(*line) for lines in statement.values() for line in lines]

    return stated


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('drift = ["y", "-x - y"]\ndiffusion.y = 3', ["dx=ydt", "dy=(-x-y)dt+√{2.3}dW_y"]),
        (
            'drift = [0, 1]\nnoise = [["x", -1], [0, 1]]\ncalculus = "stratonovich"',
            ["dx=x∘dW_1+(-1)∘dW_2", "dy=dt+dW_2"],
        ),
        ("drift = [0, 0]\ndiffusion = [[2, 1], [1, 3]]", ["dx=(√{2D}dW)_x", "D=(2113)"]),
        (
            'drift = [1, 0]\nnoise = 0\ninteraction.x = "y_other"\nkilling = "x^2"',
            ["dx=(1+⟨y^{'}⟩)dt", "dy=0", "Pathsarekilledattheratex^{2}"],
        ),
        (
            'equation = "porous_medium"\nm = 3\ndrift.y = "x"\nbreakpoints = [1, 2]',
            ["∂_tp=Δ(p^{3})-∇.(bp)", "b_y=x", "withjumpsat(1,2)", "0≤t≤2π"],
        ),
        (
            'equation = "gradient_flow"\nenergy = {potential = "x*y", entropy = 2}',
            ["F[p]=∫Vpdx+2∫plogpdx", "V(x)=xy"],
        ),
        (
            'equation = "continuity"\nvelocity = ["density", "mean_x"]\nparameters.p = 1',
            ["∂_t\N{GREEK SMALL LETTER RHO}=-∇.(v\N{GREEK SMALL LETTER RHO})", "v_y=⟨x⟩"],
        ),
    ],
)
def test_equations(stated, text, lines):
    assert set(lines) <= set(stated(text + "\ninitial = {mean = 2, sd = 0.1}"))


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("initial = {MEAN = {y = 2, x = 1}, sd = 0.1}", ["x~Gaussian(mean=(1,2),sd=0.1)"]),
        ("initial.points = [[0, 1], [2, 5]]", ["x~2pointsofequalweight", "thewholespace"]),
        ("initial.parts = [{weight = 1, mean = 1, cov = 2}]", ["Gaussian(weight=1,mean=1,cov=2)"]),
        ("initial = {x = {at = 1}, y = {low = 0, high = 2}}", ["x=1", "y~Uniform(low=0,high=2)"]),
        (
            'initial.at = 1\ndomain = {low = 0, high = {x = "2*pi"}, '
            'walls = {x = "periodic", y = "absorbing"}}',
            ["x=(1,1)", "0≤x<2π,periodic", "0≤y,thewallabsorbs"],
        ),
    ],
)
def test_starts_and_domains(stated, text, lines):
    assert set(lines) <= set(stated("drift = [0, 0]\nnoise = 1\n" + text))


def test_two_names_never_look_alike():
    lines = parameter_lines(Scope(["x"], {"k1": 1, "k_1": 2, "k2": 3}))
    assert ["<msub>" in line[0] for line in lines] == [False, False, True]


def test_a_fit_shows_no_value_that_it_replaces():
    scope = Scope(["x"], {"a": 2, "b": "a/4", "c": "1/3"})
    assert [plain(*line) for line in parameter_lines(scope)][:2] == ["a=2", "b={a/4}=0.5"]
    fitted = [plain(*line) for line in parameter_lines(scope, {"a": "is fitted"})]
    assert fitted == ["aisfitted", "b={a/4}", "c={1/3}≈0.333333"]
