"""Snapshots against laws in closed form."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from likelihoods import POSITIVE, assert_is_maximum
from scipy import integrate, stats

import driftwell as dw


def value(model, data, **parameters):
    return float(dw.log_likelihood(model, data)(**parameters))


def bent(y):
    return 2 * np.sinh(y / 2)


def bent_model(start):
    """The law of bent(Y) for an Ornstein-Uhlenbeck process Y: neither drift nor noise is linear."""

    def model(rate, diffusion):
        def drift(t, x):
            return diffusion * x / 4 - rate * jnp.sqrt(4 + x**2) * jnp.arcsinh(x / 2)

        return dw.FokkerPlanck(drift, lambda t, x: diffusion * (1 + x**2 / 4), start, 1.0)

    return model


def bent_law(t, rate, diffusion, first_variance=0.0):
    kept = np.exp(-rate * t)
    return stats.norm(kept, np.sqrt(first_variance * kept**2 + diffusion / rate * (1 - kept**2)))


def bent_samples(dim, n, first_variance=0.0):
    """Returns the data, and their exact log likelihood."""
    t = np.repeat([0.3, 1.0], n)[:, None]
    y = bent_law(t, 1.0, 0.6, first_variance).rvs((2 * n, dim), 0)

    def exact(*parameters):
        return bent_law(t, *parameters, first_variance).logpdf(y) - np.log(np.cosh(y / 2))

    return dw.Snapshots(t[:, 0], bent(y)), exact


@pytest.mark.parametrize("dim", [1, *(pytest.param(d, marks=pytest.mark.slow) for d in (2, 4))])
def test_a_nonlinear_law_from_a_point(dim):
    model, (data, exact) = bent_model(dw.PointMass(np.full(dim, bent(1)))), bent_samples(dim, 80)
    start = {"rate": 0.5, "diffusion": 1.0}
    assert_is_maximum(
        dw.fit(model, start, data, dict.fromkeys(start, POSITIVE), progress=False), exact, 0.1
    )


@pytest.mark.slow
def test_backward_paths_fit_a_law_with_a_density_in_five_dimensions():
    class Start(dist.Distribution):
        support = dist.constraints.real_vector

        def sample(self, key, sample_shape=()):
            return 2 * jnp.sinh(dist.Normal(1, 0.5).sample(key, (*sample_shape, 5)) / 2)

        def log_prob(self, x):
            return (
                dist.Normal(1, 0.5).log_prob(2 * jnp.arcsinh(x / 2)) - jnp.log1p(x**2 / 4) / 2
            ).sum(-1)

    (data, exact), start = bent_samples(5, 100, 0.25), {"rate": 0.5, "diffusion": 1.0}
    model = bent_model(Start(event_shape=(5,)))
    fit = dw.fit(model, start, data, dict.fromkeys(start, POSITIVE), progress=False)
    assert_is_maximum(fit, exact, 0.1)
    assert "backward" in fit.method


@pytest.mark.slow
def test_backward_paths_keep_a_steady_law_between_walls_in_four_dimensions():
    def model(pull):
        start = dist.TruncatedNormal(jnp.zeros(4), pull**-0.5, low=-0.5)
        return dw.FokkerPlanck(lambda t, x: -pull * x, 1.0, start, 1.0, domain=dw.Box(-0.5, np.inf))

    law = stats.truncnorm(-0.5 * 2**0.5, np.inf, scale=2**-0.5)
    x = law.rvs((60, 4), 0)
    function = dw.log_likelihood(model, dw.Snapshots([0.2], [x]))
    assert abs(function(2.0) - law.logpdf(x).sum()) < 3 * function.error(2.0).log_likelihood < 2.5


STARTS = {
    "mixture": (
        lambda a: dw.GaussianMixture([a / 4, 1 - a / 4], [[-1.0], [a]], 0.04),
        lambda z: (3 * stats.norm(-1, 0.2).pdf(z) + 5 * stats.norm(1.5, 0.2).pdf(z)) / 8,
    ),
    "uniform": (lambda a: dw.Uniform(0, a), stats.uniform(0, 1.5).pdf),
    "formula": (lambda a: dw.Density(lambda x: -((x / a) ** 4), 0.0), stats.gennorm(4, 0, 1.5).pdf),
    "numpyro": (lambda a: dist.Beta(a, 2.0), stats.beta(1.5, 2).pdf),
    "scipy": (lambda a: stats.beta(1.5, 2), stats.beta(1.5, 2).pdf),
}


@pytest.mark.parametrize("kind", STARTS)
def test_any_start_may_hold_a_parameter(kind):
    (start, density), x = STARTS[kind], np.linspace(-1, 2, 13)
    spread = integrate.quad_vec(
        lambda z: density(z) * stats.norm(z, 0.5).pdf(x), -4, 4, points=[0, 1, 1.5]
    )
    found = value(
        lambda a: dw.FokkerPlanck(lambda t, x: 0 * x, 0.125, start(a), 1.0),
        dw.Snapshots(1.0, x),
        a=1.5,
    )
    assert found == pytest.approx(np.log(spread[0]).sum(), abs=0.01)


def test_a_product_of_a_point_and_an_angle_under_an_energy():
    def model(place, heat):
        energy = dw.Potential(lambda x: x[0] ** 2 / 2) + dw.Entropy(heat)
        start = dw.Product(dw.PointMass(place), dw.Uniform(0, 3))
        return dw.GradientFlow(
            energy, start, 1.0, dw.Periodic(jnp.array([-np.inf, 0]), [np.inf, 3])
        )

    law = stats.norm(2 / np.e, np.sqrt(0.4 * -np.expm1(-2)))
    x = np.c_[law.rvs(30, 0), np.linspace(0, 3, 30)]
    exact = (law.logpdf(x[:, 0]) - np.log(3)).sum()
    assert value(model, dw.Snapshots([1.0], [x]), place=2, heat=0.4) == pytest.approx(
        exact, abs=0.02
    )


def test_samples_are_of_the_paths_that_are_left():
    def model(start):
        walls = dw.Box(0, np.inf, "absorbing")
        return dw.FokkerPlanck(lambda t, x: 0 * x, 0.5, dw.PointMass(start), 1.0, domain=walls)

    x, normal = np.linspace(0.05, 3, 20), stats.norm()
    exact = np.log((normal.pdf(x - 0.5) - normal.pdf(x + 0.5)) / (2 * normal.cdf(0.5) - 1)).sum()
    assert value(model, dw.Snapshots([1.0], [x]), start=0.5) == pytest.approx(exact, abs=0.01)


def test_an_interaction_narrows_the_law_and_leaves_its_mean():
    def model(pull):
        return dw.FokkerPlanck(
            lambda t, x: -x, 0.5, dw.Gaussian(2, 1), 1.0, lambda t, x, y: pull * (y - x)
        )

    law = stats.norm(2 * np.exp(-0.5), np.sqrt(np.exp(-2) + -np.expm1(-2) / 4))
    x = law.rvs(40, 0)
    assert value(model, dw.Snapshots([0.5], [x]), pull=1) == pytest.approx(
        law.logpdf(x).sum(), abs=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_far_start_is_not_drawn_to_where_a_coarse_grid_is_unstable(seed):
    def law(rate, vol, first):
        return stats.lognorm(vol * np.sqrt(t), scale=first * np.exp((rate - vol**2 / 2) * t))

    def model(rate, vol, first):
        drift, noise = (lambda t, x: rate * x), (lambda t, x: vol * x)
        return dw.FokkerPlanck.from_sde(
            drift, noise, dw.PointMass(first), 1.0, domain=dw.Box(0, np.inf)
        )

    t = np.repeat([0.1, 1.0, 5.0], 300)
    x = law(0.3, 0.5, 2e-6).rvs(random_state=np.random.default_rng(seed))
    start, bounds = {"rate": 0.0, "vol": 0.2, "first": 1e-6}, {"vol": POSITIVE, "first": POSITIVE}
    fit = dw.fit(model, start, dw.Snapshots(t, x), bounds, progress=False)
    assert_is_maximum(fit, lambda *p: law(*p).logpdf(x), 0.1)


def test_the_density_keeps_its_digits_beside_a_wall_that_absorbs():
    def model(noise):
        walls = dw.Box(0, 1, "absorbing")
        return dw.FokkerPlanck(
            lambda t, x: 0 * x, noise, dw.PointMass([0.3, 0.6]), 1.0, None, walls
        )

    k = np.pi * np.arange(1, 30)[:, None, None]
    x = np.array([[1e-6, 0.5], [0.999, 0.9999], [0.4, 1e-3]])
    modes = 2 * np.sin(k * [0.3, 0.6]) * np.exp(-0.05 * k**2)
    exact = np.log((modes * np.sin(k * x)).sum(0) / (modes * (1 - np.cos(k)) / k).sum(0)).sum()
    # The map that evens the nodes out errs by 1.2% for each of these four coordinates at a wall.
    assert value(model, dw.Snapshots([0.1], [x]), noise=0.5) == pytest.approx(exact, abs=0.06)


def test_a_switch_that_the_start_hardly_feels_is_not_carried_off_to_a_plateau():
    def made(x, gain, threshold):
        return 4 + gain * x**4 / (threshold**4 + x**4)

    def model(gain, threshold, size):
        return dw.FokkerPlanck.from_sde(
            lambda t, x: made(x, gain, threshold) - x,
            lambda t, x: size * jnp.sqrt(made(x, gain, threshold) + x),
            dw.PointMass(5.0),
            1.0,
            domain=dw.Box(0, np.inf),
        )

    truth, times = {"gain": 40.0, "threshold": 20.0, "size": 1.5}, [1.0, 3.0, 8.0]
    rng, x, samples = np.random.default_rng(0), np.full(2_400, 5.0), []
    for step in range(1, 4_001):
        gain = made(x, 40, 20)
        x = abs(x + (gain - x) / 500 + 1.5 * np.sqrt((gain + x) / 500) * rng.normal(size=len(x)))
        if step / 500 in times:
            samples, x = [*samples, x[:800]], x[800:]
    start = {"gain": 25.0, "threshold": 25.0, "size": 1.0}
    data, bounds = dw.Snapshots(times, samples), dict.fromkeys(start, POSITIVE)
    fit = dw.fit(model, start, data, bounds, progress=False)
    assert fit.status == "converged"
    assert all(abs(found - truth[name]) < 3 * error for name, found, error in fit.rows())


def test_a_short_pulse_is_felt_in_four_dimensions():
    def model(kick):
        def drift(t, x):
            return 1e3 * kick * (t > 0.3) * (t < 0.301) * jnp.ones(4)

        return dw.FokkerPlanck(drift, 0.5, dw.Gaussian(np.zeros(4), 1.0), 1.0)

    x = np.random.default_rng(0).normal(2, 1, (20, 4))
    exact = stats.norm(2, 2**0.5).logpdf(x).sum()
    assert value(model, dw.Snapshots([1.0], [x]), kick=2.0) == pytest.approx(exact, abs=1e-3)
