"""Queries on laws that are known in closed form."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import driftwell as dw
from driftwell.gallery.references import linear_law

FRICTION, HEAT = 0.7, 0.5
MATRIX, NOISE = np.array([[0, 1], [-1, -FRICTION]]), np.diag([0, FRICTION * HEAT])
MEAN, COV = np.array([1.0, 0.0]), np.diag([0.2, 0.3])


def oscillator(stiffness=1.0, start=None):
    def drift(t, x):
        return jnp.array([x[1], -stiffness * x[0] - FRICTION * x[1]])

    return dw.FokkerPlanck(drift, NOISE, start or dw.Gaussian(MEAN, COV), 1.0)


def truth(t, mean=MEAN):
    return linear_law(MATRIX, lambda s: 0, NOISE, mean, COV, t, lambda s: 0.0)


@pytest.fixture(scope="module")
def solution():
    return dw.solve(oscillator(), names=["x", "v"])


def test_queries_take_a_list_of_times(solution):
    times, x = [0.8, 0.2, 0.5], np.eye(2)
    expected = [truth(t).logpdf(x) for t in times]
    np.testing.assert_allclose(solution.log_density(times, x), expected, atol=1e-3)
    np.testing.assert_allclose(
        solution.entropy(times), [truth(t).entropy() for t in times], atol=1e-3
    )
    assert solution.sample(times, 5).shape == (3, 5, 2)
    assert solution.expectation(lambda x: x, times, error_bar=True).error.shape == (3, 2)
    with pytest.raises(ValueError, match="t must lie in"):
        solution.density([0.5, 2.0], x)


def test_the_probability_of_a_box(solution):
    low, high = [0.2, -np.inf], [1.0, 0.1]
    value, error = solution.probability(1.0, low, high, error_bar=True)
    assert abs(value - truth(1.0).cdf(high, lower_limit=[0.2, -50])) < error < 0.01
    with pytest.raises(ValueError, match="must have 2 entries"):
        solution.probability(1.0, [0, 0, 0], 1)


def test_an_arc_may_cross_the_seam():
    circle, start = dw.Periodic(-np.pi, np.pi), dw.Gaussian(3.0, 0.01)
    law = dw.solve(dw.FokkerPlanck(lambda t, x: 0 * x, 0.04, start, 1.0, domain=circle)).at(1.0)
    assert law.probability(2.7, 3.3) == pytest.approx(0.6827, abs=2e-3)


def test_a_rare_event_is_found_or_flagged(solution):
    law, sd = solution.at(1.0), truth(1.0).cov[0, 0] ** 0.5
    edges = truth(1.0).mean[0] + sd * np.array([4.5, 12])
    assert law.probability([edges[0], -np.inf], np.inf) == pytest.approx(3.4e-6, rel=0.1)
    with pytest.warns(dw.AccuracyWarning, match="met this event"):
        assert law.expectation(lambda x: x[0] > edges[1]) == 0
    assert 0 < law.probability([edges[1], -np.inf], np.inf, error_bar=True).error < 1e-3


def test_an_error_bar_covers_the_solver_too(solution):
    """The solution of another equation stands in for one with a known error."""
    other = dw.solve(oscillator(1.1))
    mean, cov = (moment[0] for moment in other.moments(1.0))
    ratio, shift = np.linalg.solve(truth(1.0).cov, cov), mean - truth(1.0).mean
    kl = np.trace(ratio) - 2 - np.log(np.linalg.det(ratio))
    kl = (kl + shift @ np.linalg.solve(truth(1.0).cov, shift)) / 2
    error = replace(other.error, estimates=np.full(len(other.error.times), kl))
    law = replace(other, path=replace(other.path, error=error)).at(1.0)
    value, bar = law.expectation(lambda x: x[1], error_bar=True)
    assert bar / 2 < abs(value - truth(1.0).mean[1]) < bar
    value, bar = law.entropy(error_bar=True)
    assert abs(value - truth(1.0).entropy()) < bar


def test_entropy_production_with_inertia(solution):
    """The irreversible velocity is -friction (v + heat d log p / dv)."""
    law = truth(0.6)
    slope = np.array([0, 1]) - HEAT * np.linalg.inv(law.cov)[1]
    expected = FRICTION / HEAT * (law.mean[1] ** 2 + slope @ law.cov @ slope)
    value, error = solution.entropy_production(0.6, odd="v", error_bar=True)
    assert abs(value - expected) < error < 0.02 * expected
    for odd in (None, ["x", "v"]):
        with pytest.raises(ValueError, match="odd="):
            solution.entropy_production(0.6, odd=odd)


def test_a_marginal_is_a_law(solution, tmp_path):
    solution.at(0.5).marginal(["x"]).save(tmp_path / "file")
    law, whole, x = dw.load(tmp_path / "file"), truth(0.5), np.linspace(0, 1.5, 5)
    expected = stats.norm.pdf(x, whole.mean[0], whole.cov[0, 0] ** 0.5)
    assert (law.names, law.status) == (("x",), "converged")
    np.testing.assert_allclose(law.density(x[:, None]), expected, rtol=0.03)
    mean_velocity = whole.mean[1] + whole.cov[0, 1] / whole.cov[0, 0] * (x - whole.mean[0])
    np.testing.assert_allclose(law.velocity(x[:, None])[:, 0], mean_velocity, atol=0.03)
    with pytest.raises(ValueError, match="axes must"):
        solution.at(0.5).marginal([0, 0])


def test_a_marginal_keeps_its_modes():
    start = dw.GaussianMixture([0.3, 0.7], [-MEAN, MEAN], [COV, COV])
    law, x = dw.solve(oscillator(start=start)).at(0.3).marginal(0), np.linspace(-3, 3, 301)
    parts = truth(0.3, -MEAN), truth(0.3)
    densities = [stats.norm.pdf(x, part.mean[0], part.cov[0, 0] ** 0.5) for part in parts]
    assert np.abs(law.density(x[:, None]) - np.dot([0.3, 0.7], densities)).sum() * 0.01 < 0.01


def test_backward_paths_correct_a_flow_with_singular_noise():
    start = dw.GaussianMixture([0.3, 0.7], [0 * MEAN, MEAN], [COV, COV])
    wrong = replace(dw.solve(oscillator(1.2, start)), problem=oscillator(1.0, start))
    x = truth(0.9).rvs(8, random_state=0)
    expected = np.log(0.3 * truth(0.9, 0 * MEAN).pdf(x) + 0.7 * truth(0.9).pdf(x))
    values, errors = wrong.corrected_log_density(0.9, x, paths=2048)
    assert np.abs(wrong.log_density(0.9, x) - expected).max() > 0.1
    assert errors.max() < 0.02
    assert np.abs((values - expected) / errors).max() < 4
