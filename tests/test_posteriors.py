"""Posteriors that mislead samplers: each is right, or else is not called converged."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample

import driftwell as dw

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def double_wells(a):
    return -50 * ((a**2 - 4) ** 2).sum()


@pytest.mark.parametrize("validate_args", [pytest.param(None, marks=pytest.mark.slow), False])
def test_a_bound_holds_without_numpyros_validation(validate_args):
    def model(y):
        top = sample("top", dist.HalfNormal(5))
        with numpyro.plate("rows", len(y)):
            sample("y", dist.Uniform(0, top, validate_args=validate_args), obs=y)

    with numpyro.validation_enabled(False):
        draws = dw.sample_numpyro(model, (np.linspace(0.1, 3, 10),)).draws
        assert np.isfinite(dist.Uniform(0.0, 1.0).log_prob(2.0))
    top = np.linspace(3, 30, 100_000)
    mean = np.average(top, weights=top**-10 * np.exp(-(top**2) / 50))
    assert draws["top"].mean() == pytest.approx(mean, rel=0.01)


@pytest.mark.parametrize("dim", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_mirrored_modes_are_found(dim):
    signs = dw.sample(double_wells, np.ones(dim)).draws > 0
    np.testing.assert_allclose(signs.mean(0), 0.5, atol=0.04)
    assert len(np.unique(signs, axis=0)) == 2**dim


def test_a_mode_hundreds_of_widths_away_is_found():
    draws = dw.sample(lambda a: jnp.logaddexp(-1e3 * a**2, -1e3 * (a - 10) ** 2), 0.0).draws
    assert (draws > 5).mean() == pytest.approx(0.5, abs=0.04)


def test_too_many_modes_are_owned_up_to():
    with pytest.warns(dw.AccuracyWarning, match="symmetries"):
        assert dw.sample(double_wells, np.ones(8)).status == "stalled"


@pytest.mark.slow
def test_a_curved_ridge_does_not_count_as_too_many_modes():
    x = dw.sample(lambda x: -8 * (jnp.linalg.norm(x) - 3) ** 2, np.ones(4)).draws
    np.testing.assert_allclose(x.std(0), np.sqrt(9 + 7 / 16) / 2, rtol=0.03)


def test_the_labels_of_a_mixture_switch():
    y = np.repeat([94.0, 100, 106], 20) + np.random.default_rng(0).standard_normal(60)

    def log_density(means):
        fit = jax.nn.logsumexp(-((y[:, None] - means) ** 2) / 2, axis=1).sum()
        return fit - ((means - 100) ** 2).sum() / 200

    orders = dw.sample(log_density, np.array([90.0, 100, 110])).draws.argsort(1)
    shares = np.unique(orders, axis=0, return_counts=True)[1] / len(orders)
    np.testing.assert_allclose(shares, np.full(6, 1 / 6), atol=0.05)


@pytest.mark.slow
def test_factor_loadings_take_either_sign():
    def model(y):
        loadings = sample("loadings", dist.Normal(0, 2).expand([4]))
        covariance = jnp.outer(loadings, loadings) + jnp.eye(4)
        sample("y", dist.MultivariateNormal(jnp.zeros(4), covariance), obs=y)

    noise = np.random.default_rng(0).standard_normal((300, 5))
    draws = dw.sample_numpyro(model, (noise[:, :1] * [3, -2, 1, 2] + noise[:, 1:],)).draws
    assert (draws["loadings"][:, 0] > 0).mean() == pytest.approx(0.5, abs=0.04)


def test_rounding_errors_far_out_are_no_modes():
    def model(y):
        freedom, scale = sample("freedom", dist.HalfCauchy(5)), sample("scale", dist.HalfCauchy(5))
        sample("y", dist.StudentT(freedom, 0, scale), obs=y)

    draws = dw.sample_numpyro(model, (np.random.default_rng(1).standard_t(3, 200),)).draws
    assert 2 < np.median(draws["freedom"]) < 4


@pytest.mark.parametrize(
    ("dim", "width"), [(4, 1.5), *(pytest.param(10, w, marks=pytest.mark.slow) for w in (1.5, 3.0))]
)
def test_neals_funnel_is_followed_into_its_neck(dim, width):
    def funnel(x):
        return -((x[0] / width) ** 2 + (dim - 1) * x[0] + x[1:] @ x[1:] * jnp.exp(-x[0])) / 2

    depths = dw.sample(funnel, np.full(dim, 0.1)).draws[:, 0] / width
    np.testing.assert_allclose(np.quantile(depths, [0.05, 0.95]), [-1.645, 1.645], atol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_centred_eight_schools(seed):
    def model():
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
        theta = sample("theta", dist.Normal(mu, tau).expand([8]))
        sample("y", dist.Normal(theta, ERRORS), obs=EFFECTS)

    with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
        result = dw.sample_numpyro(model, seed=seed)
    # With mu and theta integrated out, quadrature puts tau's 5% quantile at 0.25.
    is_right = np.quantile(result.draws["tau"], 0.05) == pytest.approx(0.25, abs=0.07)
    assert is_right or result.status == "stalled"


@pytest.mark.parametrize(
    ("log_density", "names"),
    [
        (lambda a, b, c: -((a + b) ** 2) / 2 - c**2, "a, b"),
        (lambda a, b, c: -((a + 0.37 * b - 3 * c - 1) ** 2), "a, b, c"),
        (lambda a, b, c: b - a**2 - c**2, "b"),
    ],
)
def test_an_improper_density_is_named(log_density, names):
    with pytest.raises(dw.SolveError, match=f"improper.*nothing holds {names} in place"):
        dw.sample(lambda point: log_density(**point), dict.fromkeys("abc", 0.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda x: -jax.nn.softplus(x), "may be improper"),
        (lambda u: u - 10 * jnp.log(jnp.exp(u)) - jnp.exp(2 * u), "not reached"),
    ],
)
def test_mass_that_runs_off_is_not_converged(log_density, message):
    with pytest.warns(dw.AccuracyWarning, match=message):
        dw.sample(log_density, 0.0)


def test_obs_mask_is_refused_by_name_and_its_remedy_works():
    y, seen = np.array([1.0, np.nan, 2.0]), np.array([True, False, True])

    def model(masked_site):
        law = dist.Normal(sample("mean", dist.Normal(0, 1)), 1).expand([3])
        if masked_site:
            sample("y", law, obs=y, obs_mask=seen)
        else:
            sample("y", law.mask(seen), obs=y)

    with pytest.raises(ValueError, match="obs_mask= at the site 'y'"):
        dw.sample_numpyro(model, (True,))
    assert dw.sample_numpyro(model, (False,)).draws["mean"].mean() == pytest.approx(1, abs=0.03)


def test_a_model_with_a_float32_scan_and_boolean_data():
    y = jnp.asarray(np.random.default_rng(0).standard_normal(30))
    treated, control = y > 0.5, y < -0.5

    def model():
        effect = sample("effect", dist.Normal(0, 1))
        pushes = effect * (treated.astype(int) - control.astype(int))
        levels = jax.lax.scan(lambda level, push: (level / 2 + push,) * 2, y[0], pushes[1:])[1]
        sample("y", dist.Normal(numpyro.deterministic("levels", levels), 1), obs=y[1:])

    # The levels are linear in the effect, so its posterior is Gaussian.
    decay = np.tril(0.5 ** np.subtract.outer(np.arange(29.0), np.arange(29.0)))
    slopes = decay @ (np.asarray(treated, float) - np.asarray(control, float))[1:]
    rest, precision = np.asarray(y[1:] - y[0] * decay[:, 0] / 2), 1 + slopes @ slopes
    draws = dw.sample_numpyro(model).draws
    assert draws["effect"].mean() == pytest.approx(slopes @ rest / precision, abs=0.01)
    assert draws["effect"].std() == pytest.approx(precision**-0.5, rel=0.04)
    assert draws["levels"].dtype == np.float64


def grouped_means(counts, spread, seed):
    """Group means of unit noise, and the exact posterior of the groups' log spread on a grid."""
    rng = np.random.default_rng(seed)
    errors = counts**-0.5
    y = 2 + np.hypot(spread, errors) * rng.standard_normal(len(counts))
    grid = np.linspace(-12, 3, 3001)
    precisions = 1 / (np.exp(2 * grid)[:, None] + errors**2)
    total = precisions.sum(1) + 1 / 25
    logs = (
        np.log(precisions).sum(1)
        - np.log(total)
        - precisions @ y**2
        + (precisions @ y) ** 2 / total
    )
    weights = np.exp((logs - logs.max() - np.exp(2 * grid)) / 2 + grid)
    return y, errors, grid, weights / weights.sum()


@pytest.mark.slow
@pytest.mark.parametrize(("is_centred", "rows", "spread"), [(True, 5, 0.15), (False, 200, 1.0)])
def test_a_multilevel_model_in_the_form_that_suits_it_least(is_centred, rows, spread):
    y, errors, grid, weights = grouped_means(np.geomspace(1, rows, 120), spread, 0)

    def model():
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(1))
        if is_centred:
            theta = sample("theta", dist.Normal(mu, tau).expand([120]))
        else:
            theta = mu + tau * sample("z", dist.Normal().expand([120]))
        sample("y", dist.Normal(theta, errors), obs=y)

    levels = [0.05, 0.5, 0.95]
    found = np.quantile(np.log(dw.sample_numpyro(model).draws["tau"]), levels)
    np.testing.assert_allclose(np.interp(found, grid, weights.cumsum()), levels, atol=0.03)


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_the_one_sharp_peak_of_a_rugged_posterior_is_found(seed):
    t = np.arange(200.0)
    y = np.sin(2 * np.pi * t / 7.3) + np.random.default_rng(0).standard_normal(200)

    def model():
        angle = 2 * np.pi * t / sample("period", dist.Uniform(2, 40))
        a = sample("a", dist.Normal(0, 2).expand([2]))
        sample("y", dist.Normal(a[0] * jnp.sin(angle) + a[1] * jnp.cos(angle), 1), obs=y)

    np.testing.assert_allclose(dw.sample_numpyro(model, seed=seed).draws["period"], 7.3, atol=0.1)


def test_a_scale_that_can_shrink_onto_ties_is_named():
    y = np.minimum(np.random.default_rng(0).normal(np.repeat([50, 95], 150), 10), 100)

    def log_density(p):
        parts = -(((y[:, None] - p["mean"]) / jnp.exp(p["log_sd"])) ** 2) / 2 - p["log_sd"]
        prior = p["log_sd"] - jnp.exp(2 * p["log_sd"]) / 800 - (p["mean"] - 70) ** 2 / 2000
        return jax.nn.logsumexp(parts, axis=1).sum() + prior.sum()

    starts = {"mean": np.array([[50.0, 90], [70, 100]]), "log_sd": np.array([[2.0, 2], [3, -3]])}
    with pytest.warns(dw.AccuracyWarning, match="tied data"):
        means = dw.sample(log_density, particles=starts, n=256).draws["mean"]
    np.testing.assert_allclose(np.median(np.sort(means), axis=0), [50, 94], atol=2)
    with pytest.raises(dw.SolveError, match="narrows along mean"):
        dw.sample(log_density, jax.tree.map(lambda a: a[1], starts))


@pytest.mark.parametrize("scale", [1e-20, 1e-9, 1e12])
def test_a_narrow_mode_is_no_collapse(scale):
    def log_density(x):
        return -jnp.abs(x[0] / scale) - 2 * jnp.log1p((x[1] / scale) ** 2 / 3)

    quartiles = np.quantile(dw.sample(log_density, np.zeros(2)).draws / scale, 0.75, axis=0)
    np.testing.assert_allclose(quartiles, [np.log(2), 0.765], atol=0.06)


@pytest.mark.slow
def test_a_thin_ridge_in_many_dimensions():
    rng = np.random.default_rng(0)
    axes, widths = np.linalg.qr(rng.standard_normal((60, 60)))[0], np.geomspace(1e-3, 1, 60)
    draws = dw.sample(lambda x: -(((x - 1) @ axes / widths) ** 2).sum() / 2, np.zeros(60)).all_draws
    z = (np.concatenate(draws) - 1) @ axes / widths
    np.testing.assert_allclose([z.mean(0), z.std(0) - 1], 0, atol=0.1)


def test_modes_in_many_dimensions_get_their_weights():
    def log_density(x):
        return jnp.logaddexp(np.log(3) - (x - 1) @ (x - 1) / 2, -(x + 1) @ (x + 1) / 2)

    assert (dw.sample(log_density, np.ones(50)).draws.mean(1) > 0).mean() == pytest.approx(
        0.75, abs=0.05
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_parabola_in_calendar_years_is_a_ridge_and_no_collapse(seed):
    powers, y = np.vander(np.arange(1990.0, 2020), 3), np.arange(30.0)
    draws = dw.sample(
        lambda b: -((powers @ b - y) ** 2).sum() / 2, np.zeros(3), seed=seed
    ).all_draws
    # Under a flat prior, the fitted values are white noise in three directions.
    assert ((draws @ powers.T - y) ** 2).sum(-1).mean() == pytest.approx(3, rel=0.03)


def test_a_flat_density_in_a_box():
    draws = dw.sample(lambda x: jnp.where((abs(x) < 1).all(), 0.0, -jnp.inf), np.zeros(8)).draws
    np.testing.assert_allclose(draws.std(0), 3**-0.5, rtol=0.05)


@pytest.mark.parametrize("dim", [2, 40])
def test_a_julian_date_that_is_known_to_a_second(dim):
    date, second = 2_459_000.25, 1 / 86_400
    draws = dw.sample(
        lambda t: -(((t - date) / second) ** 2).sum() / 2, np.full(dim, 2.459e6)
    ).draws
    np.testing.assert_allclose((draws - date).std(0), second, rtol=0.1)
