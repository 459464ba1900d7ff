"""JAX's derivatives of a log likelihood and of an expectation, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from likelihoods import (
    decision,
    decision_rate,
    decisions,
    square_root,
    square_root_path,
    square_root_step,
)
from scipy import stats

import driftwell as dw

T, SIDE = decisions(200, np.random.default_rng(0), 0.8, 1.1)
slow = pytest.mark.slow


def slopes(function, *point):
    steps = 1e-5 * np.eye(len(point))
    return [(function(*(point + h)) - function(*(point - h))) / 2e-5 for h in steps]


def exact_decisions(drift, wall, start=0.0, delay=0.0):
    return np.log(decision_rate(T - delay, SIDE, drift, wall, start)).sum()


@pytest.mark.slow
def test_the_gradient_survives_jit_and_vmap_at_the_users_precision():
    function = dw.log_likelihood(decision, dw.ExitTimes(T, SIDE, delay="delay"))
    points = np.array([[0.8, 1.1, 0.0, 0.0], [0.2, 1.0, 0.1, 0.02]])
    each = jax.vmap(jax.value_and_grad(lambda p: function(*p[:3], delay=p[3])))
    values, gradients = jax.jit(each)(points)
    assert gradients.dtype == jnp.zeros(1).dtype
    np.testing.assert_allclose(values, [exact_decisions(*p) for p in points], atol=0.01)
    np.testing.assert_allclose(gradients, [slopes(exact_decisions, *p) for p in points], atol=0.2)
    named = {"wall": 1.1, "drift": 0.8, "start": 0.0, "delay": 0.0}
    assert float(function(named)) == pytest.approx(float(values[0]), abs=1e-3)
    assert function.error(named).estimates < 0.01
    with pytest.raises(ValueError, match="names and shapes"):
        function(drift=1.0)


@slow
def test_a_series_has_its_gradient():
    gaps = np.full(200, 0.5)
    t, x = square_root_path((1.0, 0.04, 0.5), gaps, np.random.default_rng(0))
    point = {"speed": 1.0, "level": 0.04, "vol": 0.5}
    found = jax.grad(dw.log_likelihood(square_root, dw.TimeSeries(t, x), near=point))(point)
    exact = slopes(
        lambda *p: square_root_step(*p, x[:-1], gaps).logpdf(x[1:]).sum(), *point.values()
    )
    np.testing.assert_allclose([found[name] for name in point], exact, rtol=0.03)


@slow
def test_a_time_at_which_the_drift_switches_has_its_gradient():
    def model(onset):
        return dw.FokkerPlanck(lambda t, x: 2.0 * (t > onset) + 0 * x, 0.5, dw.PointMass(0.0), 1.0)

    x = np.linspace(-1, 2, 20)
    found = jax.grad(dw.log_likelihood(model, dw.Snapshots([1.0], [x])))(0.3)
    assert found == pytest.approx(-2 * (x - 1.4).sum(), rel=1e-3)


@slow
@pytest.mark.parametrize("dim", [2, 5])
def test_snapshots_have_their_gradient(dim):
    def model(place):
        start = dw.GaussianMixture([0.5, 0.5], place * jnp.array([[-1.0] * dim, [1.0] * dim]), 0.5)
        return dw.FokkerPlanck(lambda t, x: -x, 0.5, start, 1.0)

    def exact(place):
        parts = [
            stats.norm(sign * place * np.exp(-0.5), 0.5**0.5).pdf(x).prod(1) for sign in (-1, 1)
        ]
        return np.log(np.mean(parts, 0)).sum()

    x = np.random.default_rng(0).normal(size=(100, dim))
    function = dw.log_likelihood(model, dw.Snapshots([0.5], [x]), {"place": 0.4}, tol=0.05)
    found = jax.grad(function)(0.4)
    assert found == pytest.approx(slopes(exact, 0.4)[0], rel=0.03)


@slow
@pytest.mark.parametrize("sampler", ["driftwell", "nuts"])
def test_a_posterior_matches_quadrature(sampler):
    function = dw.log_likelihood(decision, dw.ExitTimes(T, SIDE))

    def model():
        drift = numpyro.sample("drift", dist.Normal(0, 1))
        numpyro.factor(
            "trials", function(drift=drift, wall=numpyro.sample("wall", dist.Uniform(0.5, 2)))
        )

    if sampler == "nuts":
        run = numpyro.infer.MCMC(
            numpyro.infer.NUTS(model), num_warmup=200, num_samples=600, progress_bar=False
        )
        run.run(jax.random.key(0))
        draws = run.get_samples()
    else:
        draws = dw.sample_numpyro(model, progress=False).draws
    grid = np.stack(np.meshgrid(np.linspace(0.3, 1.3, 41), np.linspace(0.9, 1.3, 41)), -1).reshape(
        -1, 2
    )
    logs = np.array([exact_decisions(*point) - point[0] ** 2 / 2 for point in grid])
    weights = np.exp(logs - logs.max())
    mean, sd = np.average(grid, 0, weights), np.sqrt(np.cov(grid.T, aweights=weights).diagonal())
    found = np.c_[draws["drift"], draws["wall"]]
    np.testing.assert_allclose((found.mean(0) - mean) / sd, 0, atol=0.2)
    np.testing.assert_allclose(found.std(0), sd, rtol=0.15)


def stock(spot, vol):
    drift, noise = (lambda t, x: 0.03 * x), (lambda t, x: vol * x)
    return dw.FokkerPlanck.from_sde(drift, noise, dw.PointMass(spot), 1.0, killing=0.03)


def black_scholes(spot, vol, strike):
    """Returns the prices of a call and of a digital option."""
    above = (np.log(spot / strike) + 0.03) / vol - vol / 2
    digital = np.exp(-0.03) * stats.norm.cdf(above)
    return np.array([spot * stats.norm.cdf(above + vol) - strike * digital, digital])


def payoffs(x):
    return jnp.array([jnp.maximum(x[0] - 110, 0), x[0] > 110])


@slow
def test_the_greeks_of_a_call_and_of_a_digital_option():
    prices = dw.expectation(stock, payoffs, 1.0)
    values, found = jax.vmap(lambda v: jax.jvp(prices, (100.0, 0.25), tuple(v)))(jnp.eye(2))
    np.testing.assert_allclose(values[0], black_scholes(100, 0.25, 110), rtol=1e-3)
    np.testing.assert_allclose(
        found, slopes(lambda *p: black_scholes(*p, 110), 100, 0.25), rtol=3e-3
    )


@slow
def test_gamma_and_the_error_of_a_price():
    price = dw.expectation(stock, lambda x, strike: jnp.maximum(x - strike, 0), 1.0)
    gamma = jax.hessian(lambda spot: price(spot, 0.25, strike=110.0))(100.0)
    above = (np.log(100 / 110) + 0.03) / 0.25 + 0.125
    assert gamma == pytest.approx(stats.norm.pdf(above) / 25, rel=1e-3)
    value, derivatives = price.error(100.0, 0.25, strike=110.0)
    assert value < 1e-3
    assert derivatives["vol"] < 0.02


@slow
def test_a_step_has_its_derivative_above_three_dimensions():
    def model(shift):
        return dw.FokkerPlanck(lambda t, x: shift - x, 1.0, dw.Gaussian(np.zeros(5), 1.0), 1.0)

    value, slope = jax.value_and_grad(dw.expectation(model, lambda x: x.sum() > 0, 1.0))(0.0)
    assert value == pytest.approx(0.5, abs=0.02)
    assert slope == pytest.approx(5**0.5 * -np.expm1(-1) * stats.norm.pdf(0), rel=0.03)


@pytest.mark.slow
def test_an_expectation_is_refined_or_refused():
    def model(noise):
        return dw.FokkerPlanck.from_sde(lambda t, x: -x, noise, dw.PointMass(5.0), 1.0)

    square = dw.expectation(model, lambda x: x[0] ** 2, 1.0)
    for noise in (1.0, 0.1):
        exact = 25 * np.exp(-2) - noise**2 / 2 * np.expm1(-2)
        assert float(square(noise)) == pytest.approx(exact, rel=1e-3)
    with pytest.warns(dw.AccuracyWarning, match="a finer grid changes"):
        assert float(square(0.05)) == pytest.approx(25 * np.exp(-2), rel=3e-3)
    with pytest.raises(dw.SolveError, match="no grid resolves"):
        square(0.0)
    with pytest.raises(dw.SolveError, match="no grid resolves"):
        dw.expectation(stock, lambda x: jnp.maximum(x[0] - 110, 0), 10.0)(100.0, 0.8)


@slow
def test_under_jit_a_grid_that_is_far_too_coarse_gives_nan():
    price = jax.jit(dw.expectation(stock, lambda x: jnp.maximum(x[0] - 110, 0), 10.0))
    assert price(100.0, 0.25) == pytest.approx(38.0255, rel=1e-3)
    assert np.isnan(price(100.0, 1.5))


@slow
@pytest.mark.parametrize("dim", [1, 4])
def test_an_expectation_under_a_forcing_has_its_derivative(dim):
    def model(push):
        start = dw.Gaussian(np.zeros(dim), 1.0)
        return dw.FokkerPlanck(lambda t, x: push * (t > 0.4) + 0 * x, 0.5, start, 1.0)

    slope = jax.grad(dw.expectation(model, lambda x: x[0], 1.0))(1.0)
    assert float(slope) == pytest.approx(0.6, rel=1e-3 if dim == 1 else 0.05)


@slow
def test_a_series_with_a_dose_has_its_gradient():
    def model(dose):
        return dw.FokkerPlanck(
            lambda t, x: 100 * dose * (t % 1 < 0.01), 0.5, dw.PointMass(0.0), 1.0
        )

    data = dw.TimeSeries([0.5, 1.5, 3.5], [0.0, 1.0, 4.0])
    assert float(jax.grad(dw.log_likelihood(model, data))(0.5)) == pytest.approx(2.5, rel=1e-4)
