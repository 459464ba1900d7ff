"""Every query on a grid, against a linear equation's closed form."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from test_grid import MATRIX, NOISE, linear

import driftwell as dw

T = 0.7


@pytest.fixture(scope="module")
def solution():
    return dw.solve(linear(2, 1.0)[0], dw.Grid(), 1e-6, names=["x", "y"])


@pytest.fixture(scope="module")
def truth():
    return linear(2, 1.0)[1]


def test_score_and_velocity(solution, truth):
    law = truth(T)
    x = law.rvs(200, random_state=1)
    score = (law.mean - x) @ np.linalg.inv(law.cov)
    np.testing.assert_allclose(solution.score(T, x), score, atol=1e-4)
    velocity = x @ MATRIX[:2, :2].T - score @ NOISE[:2, :2]
    np.testing.assert_allclose(solution.velocity(T, x), velocity, atol=1e-4)
    assert np.abs(solution.corrected_log_density(T, x)[0] - law.logpdf(x)).max() < 1e-5


def test_averages(solution, truth):
    law, (means, covs) = truth(T), solution.moments(T)
    np.testing.assert_allclose(np.r_[means, covs[0]], np.r_[[law.mean], law.cov], atol=1e-6)
    assert solution.entropy(T) == pytest.approx(law.entropy(), abs=1e-6)
    # In older SciPy, `cdf` is a random estimate.
    box = integrate.dblquad(lambda y, x: law.pdf([x, y]), 0.1, 1.5, -3, 0.2)[0]
    assert solution.probability(T, [0.1, -3], [1.5, 0.2]) == pytest.approx(box, abs=1e-6)


@pytest.mark.parametrize("direction", [[1.0, 0.0], [0.6, 0.8]])
def test_kinks_and_steps_in_an_integrand(solution, truth, direction):
    law, direction = truth(T), np.array(direction)
    sd = np.sqrt(direction @ law.cov @ direction)
    z = (1.234 - law.mean @ direction) / sd
    call = solution.expectation(lambda x: jnp.maximum(x @ direction - 1.234, 0), T)
    assert call == pytest.approx(sd * (stats.norm.pdf(z) - z * stats.norm.sf(z)), rel=1e-5)
    value, error = solution.expectation(lambda x: x @ direction > 1.234, T, error_bar=True)
    assert abs(value - stats.norm.sf(z)) < error < 1e-3


def test_a_marginal_is_exact_far_into_its_tails(solution, truth, tmp_path):
    law = truth(T)
    solution.at(T).marginal("y").save(tmp_path / "file")
    marginal, sd = dw.load(tmp_path / "file"), law.cov[1, 1] ** 0.5
    y = law.mean[1] + sd * np.array([[-4.5], [0], [3]])
    np.testing.assert_allclose(marginal.density(y), stats.norm.pdf(y[:, 0], law.mean[1], sd), 1e-3)
    rate = (MATRIX[:2, :2] @ law.mean)[1]
    np.testing.assert_allclose(marginal.velocity(y[1]), rate, atol=1e-4)
    swapped = solution.at(T).marginal(["y", "x"])
    assert swapped.density([0.1, 0.9]) == pytest.approx(law.pdf([0.9, 0.1]), rel=1e-6)


def test_draws_and_the_flow_keep_the_law(solution, truth):
    for t, x in zip((0.0, 1.0), solution.trajectories([0, 1], 4_000), strict=True):
        law = truth(t)
        squares = (((x - law.mean) @ np.linalg.inv(law.cov)) * (x - law.mean)).sum(1)
        assert stats.kstest(squares, stats.chi2(2).cdf).pvalue > 0.001
    moved = solution.transport(truth(0).mean, 0, 1)
    np.testing.assert_allclose(moved, truth(1.0).mean, atol=1e-4)
    assert solution.verify(20_000).agrees


def test_on_a_line_the_flow_keeps_each_quantile():
    problem, truth = linear(1, 1.0)
    z = np.array([[-5], [-1], [0.3], [4]])
    before, after = (truth(t).mean + z * truth(t).cov ** 0.5 for t in (0, 1))
    np.testing.assert_allclose(dw.solve(problem).transport(before, 0, 1), after, atol=1e-5)


def test_a_file_needs_no_equation(solution, tmp_path):
    solution.save(tmp_path / "file")
    loaded, x = dw.load(tmp_path / "file"), solution.sample(T, 50)
    np.testing.assert_array_equal(loaded.sample(T, 50), x)
    np.testing.assert_array_equal(loaded.current(T, x), solution.current(T, x))
    assert dw.load(tmp_path / "file", solution.problem).refine(1e-6).steps == 0


def test_a_checkpoint_holds_the_result(tmp_path):
    problem = linear(1, 1.0)[0]
    first, again = (dw.solve(problem, checkpoint=tmp_path / "file") for _ in range(2))
    assert dw.load(tmp_path / "file").density(1, 0) == first.density(1, 0) == again.density(1, 0)
