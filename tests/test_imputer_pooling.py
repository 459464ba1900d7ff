"""Rubin's rules, and what analyses of several drawn tables then find."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import driftwell as dw
from driftwell.gallery import imputation_studies as studies


def hide(x, chances, seed=1):
    return np.where(np.random.default_rng(seed).random(x.shape) < chances, np.nan, x)


def drawn(table, count):
    return dw.FlowImputer(random_state=0).fit(table).sample(table, count)


def last_slope(y, *terms):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *terms]), y)[0][-1]


def test_a_case_worked_in_fractions():
    # Within 4 and between (1 + 1/3) 3 = 4, so the gaps make half of the variance.
    estimates, errors = [0, 0, 3], np.sqrt([3, 4, 5])
    large, small = dw.pool(estimates, errors), dw.pool(estimates, errors, df=17)
    assert (large.estimate, large.standard_error**2, large.df) == pytest.approx((1, 8, 8))
    assert large.missing_information == pytest.approx((1 + 2 / 11) / 2)
    assert small.df == pytest.approx(1 / (1 / 8 + 1 / (17 * 18 / 20 / 2)))
    assert small.high == pytest.approx(1 + stats.t.ppf(0.975, small.df) * 8**0.5)


def test_the_two_extremes_are_a_z_test_and_a_t_test():
    same = dw.pool([1.5] * 4, [0.5] * 4, level=0.9)
    assert (same.low, same.high) == pytest.approx(stats.norm.interval(0.9, 1.5, 0.5))
    assert (same.p_value, same.missing_information) == pytest.approx((2 * stats.norm.sf(3), 0))
    values = np.array([0.3, 1.9, 1.2, 2.8, 0.7])
    # Testing whether 0 could be one more of the values is a t-test between two samples.
    assert dw.pool(values, [1e-9] * 5).p_value == pytest.approx(stats.ttest_ind(values, [0]).pvalue)


def test_exact_posterior_draws_of_a_normal_mean_are_calibrated():
    rng, (runs, draws, seen, gaps) = np.random.default_rng(0), (8_000, 20, 24, 16)
    x = rng.standard_normal((runs, seen))
    variances = x.var(1) * seen / rng.chisquare(seen - 1, (draws, runs))
    means = rng.normal(x.mean(1), np.sqrt(variances / seen))
    filled = rng.normal(means[..., None], np.sqrt(variances)[..., None], (draws, runs, gaps))
    tables = np.concatenate([np.broadcast_to(x, (draws, *x.shape)), filled], axis=2)
    pooled = dw.pool(tables.mean(2), stats.sem(tables, axis=2), df=seen + gaps - 1)
    assert ((pooled.low < 0) & (pooled.high > 0)).mean() == pytest.approx(0.952, abs=0.008)
    assert pooled.missing_information.mean() == pytest.approx(0.46, abs=0.03)


def test_fitted_models_are_pooled_by_name():
    def model(a, b, order):
        params, bse = pd.Series({"a": a, "b": b})[order], pd.Series({"b": 0.2, "a": 0.1})
        return SimpleNamespace(params=params, bse=bse, df_resid=30.0)

    pooled = dw.pool(iter([model(1.0, 5.0, ["a", "b"]), model(2.0, 5.4, ["b", "a"])]))
    plain = dw.pool([5.0, 5.4], [0.2, 0.2], df=30)
    assert (pooled["b"].low, pooled[1].df) == pytest.approx((plain.low, plain.df))
    assert pooled.summary().splitlines()[2].split()[:2] == ["b", "5.2"]
    assert "97.5%" in plain.summary()
    with pytest.raises(KeyError, match="not among"):
        pooled["c"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1.0], [1.0]), {}, "at least 2 tables"),
        ((1.0, 1.0), {}, "at least 2 tables"),
        (([1.0, 2.0],), {}, "give standard_errors"),
        (([1.0, 2.0], [1.0, 1.0, 1.0]), {}, "must have shape"),
        (([1.0, np.nan], [1.0, 1.0]), {}, "estimates"),
        (([[1.0], [2.0, 3.0]], [1.0, 1.0]), {}, "estimates"),
        (([1.0, 2.0], [1.0, 0.0]), {}, "must be positive"),
        (([{"a": 1}, {"b": 1}], [[1], [1]]), {}, "same parameters"),
        ((pd.DataFrame(np.eye(2)), np.ones((2, 2))), {}, "not a data frame"),
        (([1.0, 2.0], [1.0, 1.0]), {"level": 95}, "between 0 and 1"),
        (([1.0, 2.0], [1.0, 1.0]), {"df": 0}, "df must be positive"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        dw.pool(*arguments, **options)


@pytest.mark.parametrize("is_binary", [False, True])
def test_an_interaction_keeps_its_strength_beside_noise_columns(is_binary):
    a, b, noise, *others = np.random.default_rng(0).standard_normal((7, 600))
    b = 2.0 * (b > 0) if is_binary else b
    y = a + b + a * b + noise
    tables = drawn(hide(np.c_[y, a, b, *others], [0.3, 0.2, 0.2, 0, 0, 0, 0]), 4)
    found = np.mean([last_slope(y, a, b, a * b) for y, a, b in (t.T[:3] for t in tables)])
    assert found == pytest.approx(last_slope(y, a, b, a * b), abs=0.08)


def test_a_drawn_level_has_the_odds_of_bayes_rule():
    rng = np.random.default_rng(0)
    level = 1.0 * (rng.random(3_000) < 0.2)
    fit = dw.FlowImputer(random_state=0).fit(np.c_[level, rng.normal(2 * level)])._ensemble
    y = np.array([-0.5, 1.0, 3.0])
    rows = np.c_[np.full((3, 2), np.nan), (y - 0.4) / 1.64**0.5].repeat(4_000, 0)
    gaussian = fit.members[0]._replace(covs=np.cov(fit.rows.T)[None] + 1e-6 * np.eye(3))
    found = fit.with_only(gaussian).draw(rows, rng)[:, 1].reshape(3, -1).mean(1)
    assert found == pytest.approx(1 / (1 + 4 * np.exp(2 - 2 * y)), abs=0.03)


def test_columns_that_repeat_each_other_do_not_make_draws_explode():
    days = pd.date_range("2015-01-01", periods=200)
    births = np.random.default_rng(0).normal(12 - 4 * (days.day_of_week > 4), 0.5)
    truth = np.c_[births, days.day_of_week, 3 * days.day_of_week % 7, days.month, days.day]
    for table in drawn(hide(truth, 0.25), 3):
        assert (np.abs(table - truth) < 7 * truth.std(0)).all()


@pytest.mark.parametrize("seed", [0, 1])
def test_several_tables_keep_a_pile_of_zeros(seed):
    x, noise = np.random.default_rng(seed).standard_normal((2, 1_000))
    truth = np.c_[x, np.maximum(0.8 * x + 0.6 * noise, 0)]
    zeros = np.array(drawn(table := hide(truth, [0, 0.4], 50), 3))[:, :, 1] == 0
    hidden = np.isnan(table[:, 1])
    assert zeros[:, hidden].mean() == pytest.approx((truth[hidden, 1] == 0).mean(), abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("design", [studies.interaction, studies.noise_columns])
def test_intervals_cover_93_to_97_percent(design):
    hits = [studies.pooled_miss(design, seed)[1] for seed in range(400)]
    assert 0.93 <= np.mean(hits) <= 0.97
