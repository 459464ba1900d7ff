import pickle
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.base import clone
from sklearn.datasets import load_iris, make_s_curve
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import driftwell as dw

GAP = np.nan


def imputer(**options):
    return dw.FlowImputer(random_state=0, **options)


def correlated(n, seed=0):
    x, noise = np.random.default_rng(seed).standard_normal((2, n))
    return np.c_[x, 0.8 * x + 0.6 * noise]


def hide(x, chances, seed=1):
    return np.where(np.random.default_rng(seed).random(x.shape) < chances, GAP, x)


def animals(n=240):
    rng = np.random.default_rng(0)
    big = rng.random(n) < 0.5
    truth = pd.DataFrame(
        {
            "id": pd.array(np.arange(n), "Int64"),
            "mass": (np.where(big, 9, 3) + 0.4 * rng.standard_normal(n)).astype("float32"),
            "legs": pd.array(np.where(big, 20, 8) + rng.integers(3, size=n), "Int64"),
            "wild": pd.array(big, "boolean"),
            "kind": pd.Categorical(np.where(big, "ox", "cat")),
            "home": np.where(big, "field", "house"),
            "name": [f"animal {i}" for i in range(n)],
            "born": pd.date_range("2020-01-01", periods=n),
            "seen": np.where(big, "2021-03-04", "2021-05-06"),
        },
        index=np.arange(n)[::-1] * 3,
    )
    return truth, truth.mask(np.arange(n)[:, None] % 12 == np.arange(9))


@parametrize_with_checks([imputer()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_one_new_row_with_a_gap_in_a_column_that_was_complete():
    x = np.linspace(0, 10, 200)
    fitted = imputer().fit(np.c_[x, 2 * x + 1])
    assert fitted.transform([[3, GAP]])[0] == pytest.approx([3, 7], rel=0.01)
    assert fitted.transform([[GAP, 9]])[0] == pytest.approx([4, 9], rel=0.01)


@pytest.mark.parametrize("unit", [1, 0.37])
def test_five_rows(unit):
    table = unit * np.array([[1, 2, 3, GAP, 5], [10, GAP, 30, 40, 50], [7, 7, GAP, 7, 7]]).T
    filled = imputer().fit_transform(table)
    assert (filled[3, 0], filled[1, 1]) == pytest.approx((4 * unit, 20 * unit), rel=0.01)
    assert filled[2, 2] == 7 * unit


@pytest.fixture(scope="module")
def bivariate():
    """The truth, the table with gaps in its second column, and the fitted imputer."""
    truth = correlated(5_000)
    table = hide(truth, [0, 0.3])
    return truth, table, imputer().fit(table)


def test_draws_have_the_conditional_law(bivariate):
    draws = bivariate[2].sample(np.tile([1, GAP], (2_000, 1)), 1)[0][:, 1]
    assert (draws.mean(), draws.std()) == pytest.approx((0.8, 0.6), abs=0.03)


@pytest.mark.parametrize("n_draws", [19, pytest.param(60, marks=pytest.mark.slow)])
def test_intervals_from_draws_cover_the_truth(bivariate, n_draws):
    truth, table, fitted = bivariate
    hidden = np.flatnonzero(np.isnan(table[:, 1]))[: 30 * n_draws]
    draws = np.array(fitted.sample(table[hidden], n_draws))[:, :, 1]
    low, high = np.quantile(draws, [0.05, 0.95], 0, method="weibull")
    is_covered = (low < truth[hidden, 1]) & (truth[hidden, 1] < high)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.slow
def test_rubins_rules_cover_the_mean():
    covered = []
    for seed in range(60):
        table = hide(np.random.default_rng(seed).standard_normal((80, 2)), [0, 0.5], seed + 100)
        y = np.array(dw.FlowImputer(random_state=seed).fit(table).sample(table, 6))[:, :, 1]
        variance = y.var(1, ddof=1).mean() / 80 + 7 / 6 * y.mean(1).var(ddof=1)
        covered.append(y.mean() / np.sqrt(variance))
    assert np.std(covered) == pytest.approx(1.05, abs=0.22)


def test_tables_differ_by_the_uncertainty_of_the_model_too():
    table = np.random.default_rng(0).standard_normal((30, 3))
    means = np.mean(imputer().fit(table).sample(np.full((200, 3), GAP), 10), axis=1)
    # Draws from one fixed model would differ by 1 / sqrt(200) = 0.07.
    assert means.std(0, ddof=1).mean() == pytest.approx(np.sqrt(1 / 30 + 1 / 200), rel=0.3)


def test_a_column_that_is_mostly_gaps_keeps_its_spread_and_its_uncertainty():
    table = np.random.default_rng(0).standard_normal((600, 2))
    table[60:, 0] = GAP
    drawn = np.array(imputer().fit(table).sample(table, 10))[:, 60:, 0]
    seen = table[:60, 0].std(ddof=1)
    assert drawn.std(1).mean() == pytest.approx(seen, rel=0.08)
    assert drawn.mean(1).std(ddof=1) == pytest.approx(seen * np.sqrt(1 / 60 + 1 / 540), rel=0.35)


def test_gaps_that_depend_on_another_column():
    truth = correlated(4_000)
    table = hide(truth, np.c_[np.zeros(4_000), 0.9 / (1 + np.exp(-2 * truth[:, 0]))])
    fitted = imputer().fit(table)
    assert np.nanmean(table[:, 1]) < -0.35
    for filled in (fitted.transform(table), *fitted.sample(table, 1)):
        assert filled[:, 1].mean() == pytest.approx(truth[:, 1].mean(), abs=0.04)


def test_draws_keep_to_a_curve():
    truth = make_s_curve(1_000, noise=0.05, random_state=0)[0][:, [0, 2]]
    table = hide(truth, 0.3)
    draw = imputer().fit(table).sample(table, 1)[0]
    nearest = np.linalg.norm(draw[:, None] - truth, axis=2).min(1)
    assert np.quantile(nearest[np.isnan(table).any(1)], 0.9) < 0.1


def test_the_flow_takes_sampling_noise_out_of_a_draw():
    table = hide(correlated(500), 0.3)
    fitted, noise = imputer().fit(table), {}
    best = fitted.transform(table)
    for flow in (False, True):
        runs = (fitted.set_params(flow=flow, random_state=seed) for seed in range(24))
        noise[flow] = np.std([run.sample(table, 1)[0].mean(0) - best.mean(0) for run in runs])
    assert noise[True] < 0.7 * noise[False]


def test_a_sum_of_columns_is_kept_and_nothing_turns_negative():
    a, b = np.random.default_rng(0).gamma([[6], [1.5]], 1, (2, 62))
    table = hide(np.c_[a, b, a + b], [0.25, 0.25, 0.05])
    fitted = imputer().fit(table)
    for filled in (fitted.transform(table), *fitted.sample(table, 3)):
        assert filled.min() >= 0
        assert np.abs(filled @ [1, 1, -1])[filled.min(1) > 0].max() < 0.05


def test_many_zeros_stay_as_many():
    truth = np.maximum(correlated(1_500), [-np.inf, 0])
    table = hide(truth, [0, 0.4])
    draw = imputer().fit(table).sample(table, 1)[0][np.isnan(table[:, 1]), 1]
    hidden = truth[np.isnan(table[:, 1]), 1]
    assert ((draw == 0).mean(), draw.mean()) == pytest.approx(
        ((hidden == 0).mean(), hidden.mean()), abs=0.05
    )


def test_an_empty_column_stays_and_is_named():
    table = pd.DataFrame({"a": [1.5, GAP, 2.5, 4.0], "void": GAP})
    with pytest.warns(UserWarning, match="void"):
        filled = imputer().fit_transform(table)
    assert filled.isna().sum().tolist() == [0, 4]


@pytest.mark.parametrize("gaps", [(0, slice(0)), (5, 1), (5, slice(None))])
def test_only_the_gaps_change(gaps):
    truth = correlated(60)
    table = truth.copy()
    table[gaps] = GAP
    filled = imputer().fit_transform(table)
    assert np.isfinite(filled).all()
    np.testing.assert_array_equal(filled != truth, np.isnan(table))


def test_a_pandas_frame_comes_back_as_it_went_in():
    truth, table = animals()
    kept, fitted = table.copy(), imputer().fit(table)
    exact, untouched = ["wild", "kind", "home"], ["id", "name", "born", "seen"]
    for filled in (fitted.transform(table), fitted.sample(table, 2)[1]):
        pd.testing.assert_series_equal(filled.dtypes, table.dtypes)
        pd.testing.assert_frame_equal(filled.mask(table.isna()), kept)
        pd.testing.assert_frame_equal(filled[untouched], table[untouched])
        assert (filled[exact] == truth[exact]).mean().min() > 0.99
        assert (filled["legs"] - truth["legs"]).abs().max() <= 3
    pd.testing.assert_frame_equal(table, kept)
    assert "kind  category (2 levels): 20 filled" in fitted.summary()


def test_polars_and_object_arrays_agree_with_pandas():
    table = animals()[1]
    expected = imputer().fit_transform(table)
    polars = pl.from_pandas(table)
    filled = imputer().fit_transform(polars)
    assert filled.schema == polars.schema
    assert filled.equals(pl.from_pandas(expected))
    columns = ["mass", "legs", "wild", "kind", "home"]
    plain = imputer().fit_transform(table[columns].to_numpy(object))
    assert plain[:, 1:].tolist() == expected[columns[1:]].to_numpy(object).tolist()


@pytest.mark.parametrize("library", [pd, pl])
def test_a_lone_row_whose_gaps_have_no_type(library):
    fitted = imputer().fit(animals()[1][["mass", "legs", "kind", "wild"]])
    row = library.DataFrame({"mass": [9.1], "legs": [None], "kind": [None], "wild": [None]})
    assert fitted.transform(row).to_numpy().tolist() == [[9.1, 21, "ox", True]]


def test_in_a_pipeline_cloned_and_pickled():
    x, y = load_iris(return_X_y=True)
    table = hide(x, 0.15)
    pipeline = clone(make_pipeline(imputer(), LogisticRegression(max_iter=500)))
    pipeline = pickle.loads(pickle.dumps(pipeline.set_output(transform="polars").fit(table, y)))
    assert pipeline.score(table, y) > 0.9
    assert pipeline[0].transform(table).columns == ["x0", "x1", "x2", "x3"]


def test_kinds_and_bounds_override_the_reading():
    table = pd.DataFrame(hide((10 * correlated(200)).round(), 0.2), columns=["a", "b"])
    filled = imputer(kinds={"a": "number"}, bounds={1: (None, 2)}).fit_transform(table)
    assert (filled["a"] % 1).any()
    assert filled["b"][table["b"].isna()].max() == 2
    assert imputer(kinds={"a": "other"}).fit_transform(table)["a"].equals(table["a"])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([[1.0, np.inf], [2, 3]], {}, "column 1 of X contains infinity"),
        ([[1.0, 2], [2, 3]], {"kinds": {"z": "other"}}, "names the column 'z'"),
        ([[1.0, 2], [2, 3]], {"kinds": {0: "text"}}, "must be one of"),
        ([["a", 2], ["b", 3]], {"kinds": {0: "number"}}, "must hold numbers"),
        (correlated(903).reshape(6, -1), {}, "at most 300"),
    ],
)
def test_mistakes_are_named(table, options, message):
    with pytest.raises(ValueError, match=message):
        imputer(**options).fit(table)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(12, 90), st.sampled_from([1e-6, 1e6]))
def test_units_and_the_order_of_rows_do_not_matter(seed, n, unit):
    table = hide(np.c_[correlated(n, seed), correlated(n, seed + 1)[:, 0] ** 3], 0.2, seed)
    units, seen = np.array([unit, 1 / unit, 1]), ~np.isnan(table)
    filled = imputer().fit_transform(table)
    np.testing.assert_array_equal(filled[seen], table[seen])
    scaled = imputer().fit_transform(table[::-1] * units)[::-1] / units
    np.testing.assert_allclose(scaled, filled, atol=1e-5)


@pytest.mark.parametrize("x", [np.arange(1, 11.0).repeat(10), np.linspace(6, 13, 100)])
def test_a_guessed_end_gives_way_to_what_is_predicted(x):
    table = np.c_[x, np.where(x > 0.76 * x.max(), GAP, 10 * x)]
    for fitted in (imputer().fit(table), imputer().fit(table[~np.isnan(table[:, 1])])):
        np.testing.assert_allclose(fitted.transform(table)[:, 1], 10 * x, rtol=0.01)
        np.testing.assert_allclose(fitted.sample(table, 1)[0][:, 1], 10 * x, rtol=0.06)


def test_an_end_that_only_the_gaps_pass_does_not_cut_their_draws():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 6, 400)
    y = (x + rng.uniform(-1.2, 1.2, 400)).round()
    table = np.c_[x, np.where(x > 3, GAP, y)]
    draw = imputer().fit(table).sample(table, 1)[0]
    assert draw[x > 3, 1].mean() == pytest.approx(y[x > 3].mean(), abs=0.3)


def test_a_rating_keeps_to_its_scale():
    table = hide((3 + 1.3 * correlated(600)).round().clip(1, 5), 0.3)
    assert set(np.ravel(imputer().fit(table).sample(table, 2))) == {1, 2, 3, 4, 5}


def test_a_skewed_column_with_one_negative_value():
    truth = correlated(2_000)
    truth[:, 1] = np.exp(1.7 * truth[:, 1])
    table = hide(truth, [0, 0.3])
    table[0, 1] = -0.01
    draws = imputer().fit(table).sample(table, 1)[0][np.isnan(table[:, 1]), 1]
    assert np.quantile(draws, 0.1) == pytest.approx(np.quantile(truth[:, 1], 0.1), abs=0.05)


def test_draws_of_a_table_that_is_wider_than_long():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 100)) + rng.normal(0, 0.1, (30, 100))
    table = hide(truth, 0.1)
    assert (imputer().fit(table).sample(table, 1)[0] - truth)[np.isnan(table)].std() < 0.4


def test_unusual_types():
    x = np.r_[np.arange(200), 400]
    small = pl.DataFrame({"a": x / 2, "b": [*range(200), None]})
    for stored, expected in (pl.UInt8, pl.Int64), (pl.Decimal(10, 2), pl.Decimal(10, 2)):
        filled = imputer().fit_transform(small.cast({"b": stored}))["b"]
        assert (filled.dtype, filled[-1]) == (expected, 400)
    masked = np.ma.masked_equal(np.c_[x / 2, np.r_[x[:-1], -999]], -999)
    assert imputer().fit_transform(masked)[-1, 1] == 400
    table = pd.DataFrame({"x": x, "bin": pd.cut(x, [-1, 99, 400]), "day": 20231201 + x % 28})
    filled = imputer().fit_transform(table.mask(np.outer(x == 7, [False, True, True])))
    assert (filled["bin"][7], filled["day"].isna()[7]) == (table["bin"][7], True)


SIZES = [None, *["low"] * 19, *["high"] * 20]
CODES = [None, *[7] * 19, *[3] * 20]


@pytest.mark.parametrize(
    ("library", "column"),
    [
        (pa.table, pa.array(CODES).dictionary_encode()),
        (pa.table, pa.array(SIZES, pa.string_view())),
        (pa.table, pa.array(pd.Categorical(SIZES, ["none", "low", "high"], ordered=True))),
        (pd.DataFrame, pd.arrays.ArrowExtensionArray(pa.array(SIZES).dictionary_encode())),
        (pd.DataFrame, [code and Decimal(code) / 4 for code in CODES]),
        (pl.DataFrame, pl.Series(CODES, dtype=pl.Int128)),
    ],
)
def test_a_column_keeps_its_rare_type(library, column):
    table = library({"x": np.arange(40.0), "c": column})
    before, after = (nw.from_native(t)["c"] for t in (table, imputer().fit_transform(table)))
    assert after.to_list() == [before.to_list()[1], *before.to_list()[1:]]
    assert (after.dtype, type(after.to_list()[0])) == (before.dtype, type(before.to_list()[1]))


def test_new_rows_may_lack_a_level_but_not_reorder_the_columns():
    fitted = imputer().fit(pd.DataFrame({0: np.arange(40.0), 1: pd.Categorical(CODES)}))
    new = pd.DataFrame({0: [2.0, 30.0], 1: pd.Categorical([None, 3])})
    assert fitted.transform(new)[1].tolist() == [7, 3]
    with pytest.raises(ValueError, match="columns of fit, in order"):
        fitted.transform(new[[1, 0]])
