"""Products, formulas, SciPy's laws, exact coordinates and computed laws, under each method."""

import jax.numpy as jnp
import numpy as np
import pytest
from polynomial import cubic
from scipy import special, stats

import driftwell as dw
from driftwell.cli.problems.problem_file import read_problem

BOTH = pytest.mark.parametrize(
    "method, rtol", [(dw.Grid(), 2e-4), pytest.param(dw.NeuralODE(), 3e-2, marks=pytest.mark.slow)]
)
X = np.array([-0.8, 0.3, 1.1])


def heat(start, method, t1=0.25):
    return dw.solve(cubic(start, t1, linear=0.0, cube=0.0), method, progress=False)


def blurred(density, x, variance=0.5):
    y = np.linspace(-12, 12, 24_001)
    return stats.norm.pdf(x[:, None], y, variance**0.5) @ density(y) * 1e-3


@BOTH
@pytest.mark.parametrize(
    "build",
    [
        lambda: stats.logistic(0.2, 0.5),
        lambda: dw.Density(lambda x: 7 - 2 * jnp.log(jnp.cosh(x[0] - 0.2)), 0.0),
    ],
)
def test_a_law_from_scipy_or_from_a_formula(build, method, rtol):
    exact = blurred(stats.logistic(0.2, 0.5).pdf, X)
    np.testing.assert_allclose(heat(build(), method).density(0.25, X[:, None]), exact, rtol)


@BOTH
def test_a_computed_law_starts_the_next_problem(method, rtol):
    first = heat(dw.Gaussian(0, 0.3), method).at(0.25)
    second = heat(first, method)
    np.testing.assert_allclose(
        second.density(0.25, X[:, None]), stats.norm.pdf(X, 0, 1.3**0.5), rtol
    )
    assert second.error.estimate >= first.error.figure


@BOTH
def test_a_coordinate_that_is_known_exactly(method, rtol):
    found = heat(dw.Gaussian([0, 0.5], [0.3, 0]), method).density(0.25, np.c_[X, X])
    np.testing.assert_allclose(
        found, stats.norm.pdf(np.c_[X, X], [0, 0.5], [0.8**0.5, 0.5**0.5]).prod(1), rtol
    )


def test_a_product_of_a_point_and_a_box():
    found = heat(dw.Product(dw.PointMass(0.5), stats.uniform(-1, 2)), None).density(
        0.25, np.c_[X, X]
    )
    box = (special.ndtr((X + 1) / 0.5**0.5) - special.ndtr((X - 1) / 0.5**0.5)) / 2
    np.testing.assert_allclose(found, stats.norm.pdf(X, 0.5, 0.5**0.5) * box, 2e-4)


@BOTH
def test_walls_beside_a_circle(method, rtol, tmp_path):
    domain = dw.Box([-3, 0], [3, 2 * np.pi], ["no_flux", "periodic"])
    start = dw.Product(dw.Gaussian(0, 0.1), dw.Uniform(0, 2 * np.pi))
    problem = dw.FokkerPlanck(lambda t, x: jnp.array([0.0, 1.0]), 0.5, start, 0.3, domain=domain)
    dw.solve(problem, method, progress=False).save(tmp_path / "file")
    found = dw.load(tmp_path / "file").density(0.3, np.c_[X, [0, 3, 9]])
    np.testing.assert_allclose(found, stats.norm.pdf(X, 0, 0.4**0.5) / (2 * np.pi), rtol)
    assert dw.load(tmp_path / "file", problem).path.domain == domain


def test_a_formula_is_normalised_in_any_units_and_with_an_edge():
    law = dw.Density(
        lambda x: jnp.where(x[0] > 0, -x[0] / 1e-9, -jnp.inf) - (x[1] / 1e7) ** 2 / 2, [1e-9, 0]
    )
    log_density = law.log_density_and_score(np.array([[2e-9, 0]]))[0]
    np.testing.assert_allclose(log_density, np.log(1e2 / (2 * np.pi) ** 0.5) - 2, atol=0.02)
    x = law.draw(np.random.default_rng(0), 8_000) / [1e-9, 1e7]
    np.testing.assert_allclose([x.mean(0), x.std(0)], [[1, 0], [1, 1]], atol=0.08)


def test_a_problem_file_states_them(tmp_path):
    (tmp_path / "p").write_text("""
        variables = ["x", "Angle", "v", "w"]
        t1 = 1
        diffusion = 1
        drift = [0, 0, 0, 0]
        domain = {low = [-9, 0, -9, -9], high = [9, 1, 9, 9], walls = {Angle = "periodic"}}
        initial.x = {log_density = "-x^4", around = 0}
        initial.Angle = {low = 0, high = 1}
        initial.v = {at = 2}
        initial.w = {mean = 3, sd = 0}
    """)
    equation = read_problem(tmp_path / "p").equation
    assert equation.domain.wraps.tolist() == [False, True, False, False]
    x = equation.initial.draw(np.random.default_rng(0), 8_000)
    spread = (special.gamma(0.75) / special.gamma(0.25)) ** 0.5
    np.testing.assert_allclose(
        [x.mean(0), x.std(0)], [[0, 0.5, 2, 3], [spread, 12**-0.5, 0, 0]], atol=0.03
    )


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: cubic(stats.poisson(3), 1), "must be a continuous law"),
        (lambda: cubic(stats.gamma, 1), "with its parameters given"),
        (lambda: dw.Product(), "the number of laws"),
        (lambda: dw.Product(dw.Empirical([1, 2])), "must have densities or be points"),
        (lambda: dw.Density(lambda x: x[0], 0.0), "must fall off in every direction"),
        (lambda: dw.Density(lambda x: jnp.log(x[0]), -1.0), "must be finite at around"),
        (lambda: dw.Gaussian([0, 0], [[0, 1], [1, 1]]), "cov must be positive definite"),
        (lambda: dw.Box([0, 0], 1, ["periodic"] * 3), "walls must have 2 entries"),
        (lambda: dw.Box(0, 1, [("periodic", "no_flux")]), "on both sides"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_von_mises_counts_one_turn():
    circle = dw.Periodic(0, 2 * np.pi)
    problem = dw.FokkerPlanck(
        lambda t, x: -4 * jnp.sin(x - 1), 1.0, stats.vonmises(4, 1), 1.0, domain=circle
    )
    np.testing.assert_allclose(
        dw.solve(problem).density(0.1, X[:, None]), stats.vonmises(4, 1).pdf(X), 1e-6
    )
