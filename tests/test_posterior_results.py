"""What a posterior says of itself: errors, diagnostics, all draws, and the groups for ArviZ."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import driftwell as dw
from driftwell.particles import log_density
from driftwell.sampling import sample as sample_module
from driftwell.sampling.diagnostics import mixing

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])


def schools(effects):
    mu = sample("mu", dist.Normal(0, 5))
    numpyro.factor("nothing", 0.0)
    with plate("school", len(effects)):
        theta = sample("theta", dist.Normal(mu, 4))
        numpyro.deterministic("gap", theta - mu)
        sample("y", dist.Normal(theta, 10), obs=effects)


@pytest.fixture(scope="module")
def result():
    effects = EFFECTS.copy()
    found = dw.sample_numpyro(schools, (effects,))
    effects += 100
    return found


def test_the_tree_holds_the_data_as_they_were_with_their_likelihood_and_replicates(result):
    tree, theta = result.to_datatree(), result.draws["theta"]
    np.testing.assert_array_equal(tree["observed_data"]["y"], EFFECTS)
    np.testing.assert_allclose(
        tree["log_likelihood"]["y"][0], stats.norm.logpdf(EFFECTS, theta, 10)
    )
    noise = (tree["posterior_predictive"]["y"][0].values - theta) / 10
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert list(tree["log_likelihood"].data_vars) == ["y"]
    for group, name in ("posterior", "theta"), ("posterior", "gap"), ("log_likelihood", "y"):
        assert tree[group][name].dims == ("chain", "draw", "school")
    assert tree["observed_data"]["y"].dims == ("school",)
    assert set(result.to_datatree(pointwise=False).children) == {"posterior", "observed_data"}


def test_all_draws_are_whole_chains_that_hold_the_particles(result):
    tree, chains = result.to_datatree(all_draws=True), result.all_draws
    assert chains["theta"].shape[::2] == (256, 8)
    assert np.isin(result.draws["mu"], chains["mu"]).all()
    expected = stats.norm.logpdf(EFFECTS, chains["theta"].reshape(4, -1, 8), 10)
    np.testing.assert_allclose(tree["log_likelihood"]["y"], expected)
    assert tree["sample_stats"]["diverging"].shape == tree["posterior"]["mu"].shape
    assert (result.r_hat < 1.005, result.divergences) == (True, 0)
    assert "r-hat" in result.summary()


def test_a_pickled_result_keeps_its_draws(result):
    again = pickle.loads(pickle.dumps(result))
    assert again.summary() == result.summary()
    assert again.to_datatree()["posterior"].equals(result.to_datatree()["posterior"])
    with pytest.raises(ValueError, match="pickled"):
        again.to_datatree(pointwise=True)


@pytest.mark.parametrize("n", [20, None])
def test_the_errors_are_those_of_the_returned_particles(n):
    shapes = np.linspace(2, 9, 300)
    found = dw.sample(lambda x: (shapes * x - jnp.exp(x)).sum(), np.zeros(300), n=n)
    gaps = found.draws.mean(0) - special.digamma(shapes)
    assert np.sqrt(np.mean(gaps**2) / np.mean(found.errors**2)) == pytest.approx(1, abs=0.15)
    if n is None:
        assert np.abs(gaps / special.polygamma(1, shapes) ** 0.5).max() < 0.08


def test_the_diagnostics_meet_their_closed_forms():
    noise = np.random.default_rng(0).standard_normal((400, 1024, 1))
    x = noise.copy()
    for move in range(1, len(x)):
        x[move] = 0.6 * x[move - 1] + 0.8 * noise[move]
    size, r_hat = mixing(x)
    assert size[0] == pytest.approx(x.size * 0.4 / 1.6, rel=0.12)
    assert r_hat[0] < 1.0001
    # One of the four groups lies elsewhere, or all of them drift.
    assert mixing(noise + (np.arange(1024) < 256)[:, None])[1][0] > 1.09
    assert mixing(noise + np.linspace(0, 1, 400)[:, None, None])[1][0] > 1.03


@pytest.mark.parametrize(
    ("calls", "method"), [(3, None), (100, None), (300, None), (30, dw.SVGD())]
)
def test_max_time_returns_the_best_so_far(calls, method, monkeypatch):
    # The clock advances by a second at each look.
    clock = iter(range(10**6)).__next__
    for module in (log_density, sample_module):
        monkeypatch.setattr(module, "agreed_seconds", clock)
    with pytest.warns(dw.AccuracyWarning, match="larger max_time"):
        found = dw.sample(
            lambda x: -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2,
            np.ones(2),
            method=method,
            max_time=calls,
        )
    assert (found.status, found.draws.shape) == ("time_limit", (256, 2))
    if calls == 100:
        # The search for modes was under way, and the first one's Gaussian is the best so far.
        assert (found.all_draws, len(np.unique(found.draws[:, 0]))) == (None, 256)
    if calls > 100:
        assert found.effective_size < 8_000
        np.testing.assert_allclose(found.draws.mean(0), [0, 1], atol=0.25)


def test_discrete_sites_are_summed_out_and_drawn_back():
    y = np.array([-1.0, 0.2, 0.9, 1.4, 2.5, 3.1])

    def model():
        shift = sample("shift", dist.Normal(2, 1))
        with plate("rows", len(y)):
            mean = numpyro.deterministic("mean", shift * sample("on", dist.Bernoulli(0.4)))
            sample("y", dist.Normal(mean, 1), obs=y)

    draws = dw.sample_numpyro(model).draws
    grid = np.linspace(-4, 8, 2001)[:, None]
    off, on = 0.6 * stats.norm.pdf(y), 0.4 * stats.norm.pdf(y, grid)
    weights = stats.norm.pdf(grid[:, 0], 2) * (off + on).prod(1)
    assert draws["shift"].mean() == pytest.approx(np.average(grid[:, 0], weights=weights), abs=0.02)
    np.testing.assert_allclose(
        draws["on"].mean(0), np.average(on / (off + on), 0, weights), atol=0.02
    )
    np.testing.assert_allclose(draws["mean"], draws["shift"][:, None] * draws["on"])


@pytest.mark.slow
def test_a_hidden_markov_model_meets_the_forward_algorithm():
    y = np.array([0.1, -0.4, 2.2, 1.7, 2.9, 0.3, 0.8, 2.4])
    moves = np.array([[0.8, 0.2], [0.3, 0.7]])

    def model():
        shift = sample("shift", dist.Normal(2, 1))

        def step(state, seen):
            state = sample("state", dist.Categorical(jnp.asarray(moves)[state]))
            sample("y", dist.Normal(shift * state, 1), obs=seen)
            return state, None

        scan(step, 0, jnp.asarray(y))

    grid = np.linspace(-4, 8, 2001)
    forward = np.outer(stats.norm.pdf(grid, 2), [1, 0])
    for seen in y:
        forward = forward @ moves * stats.norm.pdf(seen, np.outer(grid, [0, 1]))
    draws = dw.sample_numpyro(model).draws
    assert draws["shift"].mean() == pytest.approx(grid @ forward.sum(1) / forward.sum(), abs=0.02)
    assert set(draws) == {"shift"}


def test_a_large_deterministic_site_is_not_kept_along_the_chains():
    def model():
        numpyro.deterministic("line", sample("slope", dist.Normal()) * np.arange(4_000))

    found = dw.sample_numpyro(model)
    assert set(found.all_draws) == {"slope"}
    assert found.draws["line"].shape == (256, 4_000)
    assert found.errors["line"][1] == pytest.approx(1 / 16, rel=0.1)
