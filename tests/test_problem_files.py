"""Every kind of equation, start and domain, stated in a file."""

import numpy as np
import pytest

import driftwell as dw
from driftwell.cli.problems.problem_file import read_problem
from driftwell.core.arrays import precise
from driftwell.equations.base import LawOnPoints

GAUSSIAN = "initial = {mean = 2, sd = 0.1}"
X = np.array([[2.0, 3.0]])
LAW = LawOnPoints(
    np.log([0.25]), np.array([[1.0, -1.0]]), np.array([[0, 1.0], [2, 1]]), np.full(2, 0.5)
)


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "p.toml").write_text("\n".join(['variables = ["x", "y"]', "t1 = 1", *lines]))
        return read_problem(tmp_path / "p.toml")

    return read


@pytest.mark.parametrize(
    ("text", "velocity"),
    [
        ('drift = ["y", "t"]\nnoise = {x = "x"}', [3 - 2 - 2, 0.5]),
        ('drift = [0, 0]\nnoise = {x = "x"}\ncalculus = "Stratonovich"', [1 - 2 - 2, 0]),
        ('drift = [0, 0]\nnoise = [[1], [2]]', [0.5, 1]),
        ('drift = [0, 0]\ndiffusion = 0\ninteraction = {y = "x_other - y"}', [0, -2]),
        ('equation = "porous medium"\nm = 3\ndrift = {y = "x"}', [-3 / 16, 2 + 3 / 16]),
        ('equation = "gradient_flow"\nenergy = {potential = "x*y", entropy = 2}', [-5, 0]),
        ('equation = "gradient_flow"\nenergy = {interaction = "x^2", internal = 2}', [-2.5, 0.5]),
        ('equation = "continuity"\nvelocity = ["density + score_y", "mean_x"]', [-0.75, 1]),
    ],
)  # fmt: skip
def test_equations(read, text, velocity):
    equation = read(text, GAUSSIAN).equation
    with precise():
        np.testing.assert_allclose(equation.velocity(0.5, X, LAW)[0], velocity, atol=1e-12)
    assert equation.interacts == any(word in text for word in ("interaction", "mean_x"))


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ('kind = "point", at = {x = 1, y = "pi"}', [1, np.pi]),
        ('kind = "uniform", low = 0, high = [2, 4]', [1, 2]),
        ("low = 0, high = [2, 4]", [1, 2]),
        ('kind = "samples", points = [[0, 1], [2, 5]]', [1, 3]),
        ('kind = "barenblatt", m = 2, age = 0.1, centre = [1, 2]', [1, 2]),
        ('kind = "Gamma", shape = [2, 6], rate = 2', [1, 3]),
        ('kind = "mixture", parts = [{mean = 1, sd = 1}, {mean = [1, 3], cov = 1}]', [1, 2]),
    ],
)
def test_starts(read, text, mean):
    start = read("drift = [0, 0]", "diffusion = 1", f"initial = {{{text}}}").equation.initial
    np.testing.assert_allclose(start.draw(np.random.default_rng(0), 9999).mean(0), mean, rtol=0.03)


def test_domain_and_method(read):
    domain = 'domain = {kind = "periodic", low = {x = 0}, high = {x = "2*pi"}}'
    job = read("drift = [0, 0]", "noise = 1", GAUSSIAN, domain, 'solver.method = "coupling-flow"')
    np.testing.assert_allclose(job.equation.domain.fold(np.full(2, 7.0)), [7 - 2 * np.pi, 7])
    assert job.settings["method"] == dw.CouplingFlow()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("noise = 1\ndiffusion = 1", "exactly one of 'diffusion' or 'noise'"),
        ('diffusion = 1\ncalculus = "stratonovich"', "calculus goes with noise"),
        ('noise = 1\ndomain = {low = 0, walls = "sticky"}', "walls must be"),
        ("parameters.noise = 1", "goes above the first"),
        ("noise = 1\ndomain.low = 2", "must lie in the domain"),
        ('noise = 1\ninteraction.x = "x"\nparameters.x_other = 1', "'x_other' has a meaning"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(ValueError, match=message):
        read("drift = [0, 0]", text, GAUSSIAN)


def test_a_count_may_be_a_formula_like_any_number(read):
    counts = 'output = {times = "11", samples = "2*n"}', "solver.seed = 9007199254740993"
    job = read("drift = [0, 0]", "noise = 1", GAUSSIAN, "parameters.n = 1e3", *counts)
    assert (len(job.times), job.samples, job.settings["seed"]) == (11, 2000, 2**53 + 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('noise =\N{NO-BREAK SPACE}"x"', r"line 3.*noise =\\xa0\"x\"'$"),
        ("```toml", "line 3.* in '```toml'$"),
        ("noise = 2*x", r"2\*x'. Formulas go in plain quotes"),
        ("noise = \N{LEFT DOUBLE QUOTATION MARK}x\N{RIGHT DOUBLE QUOTATION MARK}", "plain quotes"),
    ],
)
def test_a_line_that_is_not_toml_is_shown(read, line, message):
    with pytest.raises(ValueError, match=message):
        read(line, GAUSSIAN)


@pytest.mark.parametrize(
    "equation",
    [
        "drift = [0, 0]\ndiffusion = 1",
        "drift = [0, 0]\nnoise = 1",
        'equation = "porous_medium"\nm = 2',
        'equation = "gradient_flow"\nenergy.entropy = 1',
        'equation = "continuity"\nvelocity = [0, "x"]',
    ],
)
def test_breakpoints_reach_the_equation(read, equation):
    job = read(equation, GAUSSIAN, 'breakpoints = [0.25, "1/2"]')
    assert list(job.equation.breakpoints) == [0.25, 0.5]
    assert not read(equation, GAUSSIAN).equation.states_breakpoints
