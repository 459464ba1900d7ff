import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import driftwell as dw

slow = pytest.mark.slow


def standard_normal(x):
    return -(x**2).sum() / 2


def two_modes(x):
    return jnp.logaddexp(jnp.log(0.75) - (x + 3) ** 2 / 2, jnp.log(0.25) - (x - 3) ** 2 / 2).sum()


def test_scales_a_million_apart():
    scales = np.array([1e-3, 1, 1e3])
    result = dw.sample(lambda x: standard_normal(x / scales), np.zeros(3))
    np.testing.assert_allclose(result.draws.std(0), scales, rtol=0.05)


def test_variance_does_not_collapse_in_50_dimensions():
    result = dw.sample(standard_normal, np.ones(50))
    np.testing.assert_allclose(result.draws.std(0), 1, rtol=0.1)
    with pytest.raises(ValueError, match="use more than 50"):
        dw.sample(standard_normal, np.ones(50), n=20, method=dw.SVGD())


def test_a_constrained_site_has_its_jacobian():
    def model():
        numpyro.deterministic("twice", 2 * numpyro.sample("x", dist.Gamma(2.0, 1.0)))

    result = dw.sample_numpyro(model)
    x = result.draws["x"]
    assert (x.mean(), x.var()) == pytest.approx((2, 2), rel=0.04)
    np.testing.assert_allclose(result.draws["twice"], 2 * x)
    assert result.to_datatree()["posterior"]["twice"].dims == ("chain", "draw")


def test_a_simplex_posterior_matches_its_conjugate_form():
    def model(counts):
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
        numpyro.factor("counts", counts @ jnp.log(shares))

    shares = dw.sample_numpyro(model, (np.array([0, 3, 9]),)).draws["shares"]
    exact = stats.dirichlet([1, 4, 10])
    np.testing.assert_allclose(shares.mean(0), exact.mean(), atol=0.004)
    np.testing.assert_allclose(shares.var(0), exact.var(), rtol=0.08)


@pytest.mark.parametrize("start", [3.0, *(pytest.param(x, marks=slow) for x in (-3.0, 0.0))])
def test_two_modes_get_their_weights(start):
    assert 0.72 < (dw.sample(two_modes, start).draws < 0).mean() < 0.78


@pytest.mark.parametrize("method", [None, dw.SVGD()])
def test_identical_particles_separate(method):
    result = dw.sample(standard_normal, particles=np.ones((100, 2)), method=method)
    assert result.draws.shape == (100, 2)
    np.testing.assert_allclose(result.draws.std(0), 1, rtol=0.1)


def test_a_seed_fixes_the_result_and_a_pytree_keeps_its_shape():
    def log_density(point):
        return standard_normal(point["a"] - 2) + standard_normal(point["b"][0] / 3)

    init = {"a": 0.0, "b": (np.zeros((2, 2)),)}
    first, again, other = (
        dw.sample(log_density, init, seed=seed).draws for seed in (4, 4, jax.random.key(1))
    )
    assert first["b"][0].shape == (256, 2, 2)
    assert (first["a"].mean(), first["b"][0].std()) == pytest.approx((2, 3), rel=0.02)
    np.testing.assert_array_equal(first["a"], again["a"])
    assert not np.array_equal(first["a"], other["a"])


@slow
def test_a_banana():
    x = dw.sample(lambda x: -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2, np.zeros(2)).draws
    np.testing.assert_allclose(x.mean(0), [0, 1], atol=0.06)
    np.testing.assert_allclose(x.std(0), [1, 1.5], rtol=0.06)


def test_a_hard_boundary():
    x = dw.sample(lambda x: jnp.where(x > 0, -x, -jnp.inf), 1.0).draws
    assert stats.kstest(x, "expon").statistic < 0.04


def test_bad_targets_are_refused():
    with pytest.raises(dw.SolveError, match="no finite mass"):
        dw.sample(lambda x: -(x[0] ** 2), np.zeros(2))
    with pytest.raises(ValueError, match="must be finite at the start"):
        dw.sample(jnp.log, -1.0)
    with pytest.raises(ValueError, match="'k' is discrete"):
        dw.sample_numpyro(lambda: numpyro.sample("k", dist.Poisson(3.0)))


def test_the_stein_discrepancy_tells_a_wrong_law_from_the_right_one():
    x = np.random.default_rng(0).standard_normal((1_000, 2))
    right, shifted, narrow = (dw.metrics.ksd(y, standard_normal) for y in (x, x + 0.5, x / 2))
    assert right < min(shifted, narrow) / 4


def test_a_series_as_data_and_a_support_far_from_the_usual_start():
    def model(y):
        top = numpyro.sample("top", dist.Pareto(1.0, 2.0))
        numpyro.factor("y", jnp.where(top > jnp.max(y), -len(y) * jnp.log(top), -jnp.inf))

    top = dw.sample_numpyro(model, (pd.Series([3.0, 19, 5, 7, 2]),)).draws["top"]
    assert top.mean() == pytest.approx(19 * 7 / 6, rel=0.01)


def grouped(group, y):
    means = numpyro.sample("means", dist.Normal(0, 1).expand([2]))
    numpyro.sample("y", dist.Normal(means[group], 1), obs=y)


def counted(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Exponential(1))), obs=y)


def unplated():
    mean = numpyro.sample("a", dist.Normal()) * numpyro.sample("k", dist.Bernoulli(0.5))
    numpyro.sample("y", dist.Normal(mean), obs=np.ones(2))


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=3):
        numpyro.sample("a", dist.Normal(0, 1))


@pytest.mark.filterwarnings("ignore:Out-of-support")
@pytest.mark.parametrize(
    ("model", "args", "message"),
    [
        (grouped, (np.array([1, 2, 2]), np.ones(3)), "length 2, with 2. Indices start at 0"),
        (counted, (np.array([1.5, 2]),), r"the sites \['y'\]"),
        (unplated, (), r"plate for each axis, and \['y'\]"),
        (subsampled, (), "'rows' subsamples"),
        (lambda: numpyro.sample("b", dist.Delta(1.0)), (), "'b' is a Delta"),
    ],
)
def test_a_mistake_in_a_model_is_named(model, args, message):
    with pytest.raises(ValueError, match=message):
        dw.sample_numpyro(model, args)


def test_data_that_float32_code_has_used_and_a_bound_that_is_a_parameter():
    def model(y):
        top = numpyro.sample("top", dist.Pareto(1.0, 2.0))
        numpyro.sample("y", dist.Uniform(0, top), obs=y)
        numpyro.deterministic("scaled", y * top)

    y = np.array([3.0, 19, 5, 7, 2])
    earlier = jax.jit(lambda a: y * a)
    earlier(1.0)
    top = dw.sample_numpyro(model, (y,)).draws["top"]
    assert top.mean() == pytest.approx(19 * 7 / 6, rel=0.01)
    assert earlier(jnp.ones(5))[1] == 19


def test_any_name_can_be_stored(tmp_path):
    init = dict.fromkeys(("draw", "$\\beta$", "a/b", "a.b"), 0.0)
    result = dw.sample(lambda point: sum(map(standard_normal, point.values())), init)
    result.to_datatree().to_netcdf(tmp_path / "p.nc")
    assert set(result.to_datatree()["posterior"].data_vars) == {"draw_", "_\\beta$", "a.b", "a.b_"}
