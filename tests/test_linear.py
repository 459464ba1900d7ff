"""Linear equations have Gaussian solutions, which the frame finds without training."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import driftwell as dw
from driftwell.gallery.references import kl_from_draws, linear_law

pytestmark = pytest.mark.usefixtures("without_grid")

MATRIX = np.array([[-1.0, 2.0, 0.0], [-1.5, -0.3, 0.5], [0.0, 0.2, -2.0]])
DIFFUSION = np.array([[0.5, 0.2, 0.0], [0.2, 0.3, -0.1], [0.0, -0.1, 1.0]])
MEAN, COV = np.array([1.0, -2.0, 0.5]), np.diag([0.3, 1.0, 2.0])


def forcing(t, xp=np):
    return xp.array([xp.sin(2 * t), 1.0, 0.0])


def truth(t):
    return linear_law(MATRIX, forcing, DIFFUSION, MEAN, COV, t)


@pytest.fixture(scope="module")
def solution():
    problem = dw.FokkerPlanck(
        lambda t, x: MATRIX @ x + forcing(t, jnp), DIFFUSION, dw.Gaussian(MEAN, COV), 3.0
    )
    return dw.solve(problem, tol=1e-7, progress=False)


@pytest.mark.parametrize("t", [1e-3, 0.4, 3.0])
def test_fields_match_the_closed_form(solution, t):
    law = truth(t)
    x = law.rvs(29, random_state=0)
    score = -np.linalg.solve(law.cov, (x - law.mean).T).T
    velocity = x @ MATRIX.T + forcing(t) - score @ DIFFUSION
    np.testing.assert_allclose(solution.log_density(t, x), law.logpdf(x), atol=1e-4)
    np.testing.assert_allclose(solution.score(t, x), score, atol=1e-4)
    np.testing.assert_allclose(solution.velocity(t, x), velocity, atol=1e-3)
    np.testing.assert_allclose(solution.current(t, x), velocity * law.pdf(x)[:, None], atol=1e-4)


def test_averages_match_the_closed_form(solution):
    law, t = truth(1.0), 1.0
    slope = MATRIX + DIFFUSION @ np.linalg.inv(law.cov)
    centre = MATRIX @ law.mean + forcing(t)
    second_moment = slope @ law.cov @ slope.T + np.outer(centre, centre)
    production = np.trace(np.linalg.solve(DIFFUSION, second_moment))
    assert solution.entropy(t) == pytest.approx(law.entropy(), abs=1e-5)
    assert solution.entropy_production(t) == pytest.approx(production, rel=1e-4)
    np.testing.assert_allclose(solution.expectation(lambda x: x, t), law.mean, atol=1e-5)
    means, covs = solution.moments([3.0, t])
    np.testing.assert_allclose(means[1], law.mean, atol=1e-5)
    np.testing.assert_allclose(covs[0], truth(3.0).cov, atol=1e-5)


def test_status_and_bound(solution):
    assert (solution.status, solution.steps) == ("converged", 0)
    assert kl_from_draws(solution, 3.0, truth(3.0).logpdf) <= solution.error.kl_bound <= 1e-7
    assert solution.verify().agrees


def test_shapes_follow_the_input(solution):
    assert isinstance(solution.log_density(1, MEAN), float)
    assert solution.current(1, jnp.asarray(MEAN)).shape == (3,)
    assert solution.density(1, np.zeros((4, 5, 3))).shape == (4, 5)
    assert solution.score(1, np.zeros((0, 3))).shape == solution.sample(1, 0).shape == (0, 3)


def test_seeds_and_keys_decide_the_draws(solution):
    key = jax.random.key(3)
    assert np.array_equal(solution.sample(1, 5, key), solution.sample(1, 5, key))
    assert not np.array_equal(solution.sample(1, 5, 0), solution.sample(1, 5, 1))


def test_xarray_is_labelled(solution):
    data = solution.to_xarray([0.5, 2.0], n=7)
    assert data.samples.shape == (2, 7, 3)
    assert data.means.sel(time=2.0, coordinate="x1") == pytest.approx(truth(2.0).mean[1], abs=1e-5)


@pytest.mark.parametrize(("length", "time"), [(1, 1), (1e6, 1), (1e-6, 1), (1, 1e-9), (1e-9, 1e9)])
def test_forced_relaxation_in_any_units(length, time):
    problem = dw.FokkerPlanck(
        lambda t, x: (-x + length * jnp.sin(t / time)) / time,
        length**2 / time,
        dw.Gaussian(0, length**2),
        np.pi * time,
    )
    means, covs = dw.solve(problem, progress=False).moments(np.pi * time)
    assert means.item() / length == pytest.approx(0.52161, abs=2e-5)
    assert covs.item() / length**2 == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("length", "time"), [(1, 1), (1e6, 1), (1e-6, 1e-9)])
def test_no_noise_contracts_exactly(length, time):
    problem = dw.FokkerPlanck(lambda t, x: -x / time, 0.0, dw.Gaussian(0, length**2), 10 * time)
    solution = dw.solve(problem, progress=False)
    assert (solution.status, solution.error.kl_bound) == ("converged", None)
    for t in (0.5, 10):
        law = stats.norm(0, length * np.exp(-t))
        x = law.ppf([0.01, 0.4, 0.9])
        np.testing.assert_allclose(
            solution.log_density(t * time, x[:, None]), law.logpdf(x), atol=1e-2
        )


def test_noise_in_one_coordinate():
    problem = dw.FokkerPlanck(
        lambda t, x: jnp.array([x[1], -x[0] - x[1]]), [0, 1], dw.Gaussian([2, 0], 1), 6.0
    )
    _, covs = dw.solve(problem, progress=False).moments([0.3, 2, 6])
    np.testing.assert_allclose(covs, np.tile(np.eye(2), (3, 1, 1)), atol=1e-3)


def test_rates_a_million_apart_in_unlike_units():
    rates, units = np.array([1e-1, 1e2, 1e5]), np.array([1e-7, 1.0, 1e8])
    start = dw.Gaussian(3 * units, (0.1 * units) ** 2)
    problem = dw.FokkerPlanck(lambda t, x: -rates * x, rates * units**2, start, 10.0)
    solution = dw.solve(problem, tol=1e-6, max_steps=1, progress=False)
    assert solution.steps == 0
    for t in (1e-5, 1e-2, 10.0):
        decay = np.exp(-rates * t)
        law = stats.norm(3 * units * decay, units * np.sqrt(1 - 0.99 * decay**2))
        assert kl_from_draws(solution, t, lambda x, law=law: law.logpdf(x).sum(1)) < 1e-6


def test_a_hundred_dimensions():
    rates = np.linspace(0.5, 3, 100)
    problem = dw.FokkerPlanck(lambda t, x: -rates * x, 1.0, dw.Gaussian(np.ones(100), 0.5), 0.5)
    law = stats.norm(np.exp(-rates / 2), np.sqrt(1 / rates + (0.5 - 1 / rates) * np.exp(-rates)))
    solution = dw.solve(problem, progress=False)
    assert kl_from_draws(solution, 0.5, lambda x: law.logpdf(x).sum(1)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("push", "impulse"),
    [
        (lambda t: jnp.where((t > 61.3) & (t <= 61.4), 20.0, 0.0), 2.0),
        (lambda t: jnp.where((t > 61.3) & (t <= 61.3001), 2e4, 0.0), 2.0),
        (lambda t: 1e4 * jnp.exp(-(((t - 61.35) / 1e-4) ** 2)), np.sqrt(np.pi)),
        (lambda t: 20 * jnp.exp(-(((t - 61.35) / 0.05) ** 2)), np.sqrt(np.pi)),
    ],
)
def test_a_short_late_pulse_is_not_missed(push, impulse):
    problem = dw.FokkerPlanck(lambda t, x: push(t), 0.01, dw.Gaussian(0, 1), 100.0)
    solution = dw.solve(problem, progress=False)
    np.testing.assert_allclose(solution.moments([61.0, 100.0])[0][:, 0], [0, impulse], atol=1e-3)
    assert solution.verify(1_000).agrees


def test_a_changed_global_gives_a_changed_answer():
    def drift(t, x):
        return -rate * x

    problems = []
    for rate in (1.0, 2.0):  # noqa: B007
        problems.append(dw.FokkerPlanck(drift, 1.0, dw.Gaussian(1, 1), 1.0))
    means = [dw.solve(problem, progress=False).moments(1.0)[0].item() for problem in problems]
    np.testing.assert_allclose(means, np.exp([-1, -2]), atol=1e-4)


def test_global_settings_are_left_alone(solution):
    solution.sample(1.0, 3)
    assert jax.config.jax_enable_x64 == (os.environ.get("JAX_ENABLE_X64") == "1")
