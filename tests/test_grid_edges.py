"""A grid at walls, at walls where the noise dies out, and at steps in a coefficient."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import driftwell as dw


def wright_fisher(up, down, t1):
    def drift(t, x):
        return up * (1 - x) - down * x

    return dw.FokkerPlanck(
        drift, lambda t, x: x * (1 - x) / 2, dw.PointMass(0.3), t1, domain=dw.Box(0, 1)
    )


def test_the_density_at_a_wall():
    problem = dw.FokkerPlanck(
        lambda t, x: 0 * x, 0.5, dw.Gaussian(0.5, 0.01), 1, domain=dw.Box(0, 1)
    )
    solution, x = dw.solve(problem), np.array([[0], [0.001], [0.5], [1]])
    exact = stats.norm.pdf(x + np.arange(-5, 6), 0.5, 0.11**0.5).sum(1)
    np.testing.assert_allclose(solution.density(0.1, x), exact, rtol=1e-7)
    assert not solution.current(0.1, [[0.0], [1.0]]).any()


def test_a_density_with_a_pole_at_each_wall():
    law, beta = dw.solve(wright_fisher(0.2, 0.3, 40.0)).at(40), stats.beta(0.4, 0.6)
    x = np.array([1e-8, 0.01, 0.5, 1 - 1e-8])
    np.testing.assert_allclose(law.density(x[:, None]), beta.pdf(x), rtol=1e-6)
    assert law.probability(0, 1e-6) == pytest.approx(beta.cdf(1e-6), rel=1e-6)
    assert law.probability(0.999, 1) == pytest.approx(beta.sf(0.999), rel=1e-6)
    assert law.expectation(lambda x: x[0] ** 2) == pytest.approx(beta.moment(2), rel=1e-6)
    assert stats.kstest(law.sample(20_000)[:, 0], beta.cdf).pvalue > 0.001


def test_mass_sticks_where_the_drift_dies_out_too():
    law = dw.solve(wright_fisher(0.0, 0.0, 2.0)).at(2)
    n = np.arange(1, 20)
    # This is Kimura's series for the chance that the allele is fixed.
    terms = (2 * n + 1) * (-1.0) ** n * special.hyp2f1(1 - n, n + 2, 2, 0.3) * np.exp(-n * (n + 1))
    fixed = 0.3 + 0.21 * terms.sum()
    assert law.probability(1 - 1e-9, 1) == pytest.approx(fixed, rel=1e-4)
    assert law.expectation(lambda x: x[0]) == pytest.approx(0.3, rel=1e-5)
    assert (law.sample(20_000) > 1 - 1e-9).mean() == pytest.approx(fixed, abs=0.01)


@pytest.mark.slow
def test_a_variance_that_reaches_zero_beside_its_price():
    speed, level, vol, t1 = 1.5, 0.04, 0.5, 0.5
    mixing = np.array([[1, 0], [-0.7 * vol, 0.51**0.5 * vol]])
    problem = dw.FokkerPlanck.from_sde(
        lambda t, x: jnp.stack([-x[1] / 2, speed * (level - x[1])]),
        lambda t, x: jnp.sqrt(x[1]) * mixing,
        dw.PointMass([0, level]),
        t1,
        domain=dw.Box([-np.inf, 0], np.inf),
    )
    law, scale = dw.solve(problem).at(t1), vol**2 * -np.expm1(-speed * t1) / (4 * speed)
    exact = stats.ncx2(4 * speed * level / vol**2, level * np.exp(-speed * t1) / scale, scale=scale)
    v = np.array([1e-5, 0.01, 0.1])
    np.testing.assert_allclose(law.marginal(1).density(v[:, None]), exact.pdf(v), rtol=1e-4)
    assert law.expectation(lambda x: jnp.exp(x[0])) == pytest.approx(1, abs=1e-5)


def test_a_step_in_the_potential():
    energy = dw.Potential(lambda x: x[0] ** 2 / 2 + 2.0 * (x[0] > 0)) + dw.Entropy(1.0)
    solution = dw.solve(dw.GradientFlow(energy, dw.Gaussian(0, 1), 30.0))
    assert solution.probability(30, 0, np.inf) == pytest.approx(special.expit(-2), rel=1e-6)


def test_a_step_in_the_diffusion():
    def diffusion(t, x):
        return jnp.where(x[0] > 0.4, 3.0, 1.0)

    problem = dw.FokkerPlanck(
        lambda t, x: 0 * x, diffusion, dw.Uniform(0, 1), 3, domain=dw.Box(0, 1)
    )
    found = dw.solve(problem).density(3, [[0.1], [0.4 - 1e-9], [0.4 + 1e-9], [1]])
    np.testing.assert_allclose(found, np.array([3, 3, 1, 1]) / 1.8, rtol=1e-6)


def test_a_spike_in_the_drift_that_lies_between_all_nodes():
    def drift(t, x):
        return -x - 1e5 * (1 - jnp.tanh(1e5 * (x - 0.123)) ** 2)

    solution = dw.solve(dw.FokkerPlanck(drift, 1.0, dw.Gaussian(0, 1), 30.0))
    exact = special.expit(-2 - special.logit(stats.norm.cdf(0.123)))
    assert solution.probability(30, 0.123, np.inf) == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize(
    "diffusion",
    [lambda t, x: jnp.where(x[0] > x[1], 2.0, 1.0), lambda t, x: jnp.where(x[0] > t, 2.0, 1.0)],
)
def test_a_step_that_is_slanted_or_moves_is_refused(diffusion):
    problem = dw.FokkerPlanck(lambda t, x: -x, diffusion, dw.Gaussian([0, 0], 1), 1.0)
    with pytest.raises(dw.SolveError, match=r"on a grid, its diffusion .*step"):
        dw.solve(problem, dw.Grid())


@pytest.mark.parametrize("dim", [1.5, 3, 12])
def test_a_radius_whose_drift_has_a_pole(dim):
    problem = dw.FokkerPlanck(
        lambda t, r: (dim - 1) / r - r, 1.0, dw.PointMass(1.0), 15.0, domain=dw.Box(0, np.inf)
    )
    r = np.array([0.5, 1.0, 3.0])
    np.testing.assert_allclose(
        dw.solve(problem).density(15, r[:, None]), stats.chi.pdf(r, dim), 1e-4
    )


def test_so_is_a_step_in_an_interaction():
    energy = dw.Interaction(lambda r: 1.0 * (r @ r < 0.1)) + dw.Entropy()
    with pytest.raises(ValueError, match="the interaction W must be continuous"):
        dw.solve(dw.GradientFlow(energy, dw.Gaussian(0, 0.1), 1.0))


def test_a_population_that_dwindles_never_sticks_at_zero():
    start, half_line = stats.lognorm(0.3), dw.Box(0, np.inf)
    problem = dw.FokkerPlanck.from_sde(
        lambda t, x: -x, lambda t, x: x, start, 2.0, domain=half_line
    )
    x, law = np.array([1e-4, 0.05, 2]), stats.lognorm(2.09**0.5, scale=np.exp(-3))
    np.testing.assert_allclose(dw.solve(problem).density(2, x[:, None]), law.pdf(x), rtol=1e-3)


def test_so_is_a_thin_barrier_on_a_slant():
    def drift(t, x):
        return -x - 1e5 * (1 - jnp.tanh(1e5 * (x[0] + x[1] - 0.1)) ** 2)

    with pytest.raises(dw.SolveError, match="a narrow obstacle"):
        dw.solve(dw.FokkerPlanck(drift, 1.0, dw.Gaussian([0, 0], 1), 1.0), dw.Grid())
