"""Steps and rules, codes, long tails, and the paper's own method."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import make_s_curve

import driftwell as dw
from driftwell.gallery import imputation_demos


def imputer(**options):
    return dw.FlowImputer(random_state=0, **options)


def hide(x, chances, seed=1):
    return np.where(np.random.default_rng(seed).random(x.shape) < chances, np.nan, x)


def error(table, truth):
    return np.sqrt(((imputer().fit_transform(table) - truth)[np.isnan(table)] ** 2).mean())


def test_a_rule_among_many_columns_is_found():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((800, 12))
    y = rng.normal(np.where(x[:, 0] > 0, 3 * (x[:, 1] > 0.3) - 1, x[:, 2] > 0), 0.1)
    # The best linear guess is off by 0.9.
    assert error(hide(np.c_[y, x], np.eye(13)[0] / 4), np.c_[y, x]) < 0.45


def test_guesses_on_a_gaussian_table_are_almost_the_exact_ones():
    truth = np.random.default_rng(0).standard_normal((1_500, 6)) @ np.r_[np.eye(5), np.ones((1, 5))]
    table = hide(truth, 0.2)
    seen = (~np.isnan(table)).sum(1, keepdims=True)
    exact = (np.nansum(table, 1, keepdims=True) / (seen + 1) - truth)[np.isnan(table)]
    assert error(table, truth) < 1.02 * np.sqrt((exact**2).mean())


def test_forests_keep_a_total_whose_parts_are_both_missing():
    x, *noise = np.random.default_rng(0).standard_normal((3, 600))
    a, b = 3 * (np.sin(3 * x) > 0) + noise[0], noise[1]
    filled = imputer().fit_transform(hide(np.c_[a, b, a + b, x], [0.3, 0.3, 0.1, 0]))
    assert np.abs(filled @ [1, 1, -1, 0]).max() < 0.02


def test_a_column_with_many_zeros_and_a_long_tail_gets_no_absurd_fill():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(400)
    truth = np.c_[x, np.where(rng.normal(x) > 0.7, rng.uniform(50, 100, 400), 0.01)]
    fitted = imputer().fit(table := hide(truth, [0, 0.3]))
    assert np.max([fitted.transform(table), *fitted.sample(table, 1)]) < 150


def test_an_outlier_does_not_throw_its_row_far_along_a_loose_relation():
    x, noise = np.random.default_rng(0).standard_normal((2, 300))
    fitted = imputer().fit(np.c_[x, x + noise])
    near, far = fitted.transform([[3.5, np.nan], [60, np.nan]])[:, 1]
    assert near == pytest.approx(3.5, abs=1.2)
    assert 0 < far < 6


def survey(means, shares=None, name="v", n=600):
    """Three measurements, whose `means` depend on a column of small whole numbers."""
    rng = np.random.default_rng(0)
    levels = rng.choice(len(means), n, p=shares)
    truth = pd.DataFrame(rng.normal(np.array(means)[levels]), columns=["a", "b", "c"])
    truth[name] = levels + 1.0
    return truth, truth.mask(rng.random(truth.shape) < 0.2)


REGIONS = [[0, 0, 0], [2, 0, 1], [-1, 2, 0], [2, 2, -1], [0, -2, 0]]


def test_codes_are_noticed_and_filled_as_if_declared():
    truth, table = survey(REGIONS)
    fitted = imputer().fit(table)
    assert "category (5 codes in no order)" in fitted.summary()
    tables = fitted.transform(table), imputer(kinds={"v": "whole"}).fit_transform(table)
    noticed, as_number = ((t["v"] == truth["v"])[table["v"].isna()].mean() for t in tables)
    assert noticed > as_number + 0.1


@pytest.mark.parametrize(
    ("means", "options"),
    [
        (np.outer(range(5), [1, -1, 0.5]), {}),
        (np.outer([0, 2, 2.6, 2.9, 3], [1, 1, 0]), {}),
        (np.outer(np.linspace(-2, 2, 7) ** 2, [1, 1, 0]), {}),
        (np.zeros((4, 3)), {}),
        (REGIONS, {"name": "n_children"}),
        ([*REGIONS, [3, 0, 0]], {"shares": [0.35, 0.25, 0.17, 0.12, 0.07, 0.04]}),
    ],
    ids=["line", "saturating", "U", "unrelated", "named", "falling counts"],
)
def test_counts_and_ratings_stay_numbers(means, options):
    assert [*imputer().fit(survey(means, **options)[1]).kinds_.values()][-1] == "whole"


def test_the_published_flow_finds_a_gaussian_law():
    x, noise = np.random.default_rng(0).standard_normal((2, 500))
    table = hide(np.c_[1e3 * x + 5, 0.8 * x + 0.6 * noise], 0.3)
    fitted = imputer(method="published").fit(table)
    filled, gapped = fitted.transform(table), np.isnan(table).any(1)
    np.testing.assert_array_equal(filled[~np.isnan(table)], table[~np.isnan(table)])
    assert stats.pearsonr(*filled[gapped].T).statistic == pytest.approx(0.8, abs=0.06)
    assert filled[gapped].std(0) == pytest.approx(np.nanstd(table, 0), rel=0.1)
    # New rows flow beside the rows of fit.
    new = fitted.sample([[1_500, np.nan], [-1_500, np.nan]], 1)[0]
    assert new[:, 1] == pytest.approx([1.2, -1.2], abs=1.15)


def test_the_published_flow_keeps_to_a_curve():
    truth = make_s_curve(600, noise=0.05, random_state=0)[0][:, [0, 2]]
    filled = imputer(method="published").fit_transform(table := hide(truth, 0.3))
    nearest = np.linalg.norm(filled[:, None] - truth, axis=2).min(1)
    assert np.quantile(nearest[np.isnan(table).any(1)], 0.75) < 0.08


@pytest.mark.parametrize(("method", "message"), [("x", "one of"), ("published", "at most 50")])
def test_a_wrong_method_or_too_wide_a_table_is_refused(method, message):
    with pytest.raises(ValueError, match=message):
        imputer(method=method).fit(np.random.default_rng(0).random((9, 51)))


@pytest.mark.slow
def test_the_papers_experiment():
    lines = imputation_demos.cancer().lines
    default, published, *peers = (np.array(re.findall(r"0\.\d+", line), float) for line in lines)
    assert (default >= np.max(peers, 0)).all()
    assert (published > 0.9).all()
