import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification, make_moons
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import driftwell as dw

TRIANGLE = np.array([[-2.0, 0.0], [1.0, 1.8], [1.0, -1.8]])


def adapter(**options):
    return dw.FlowAdapter(random_state=0, **options)


def clusters(centres, shares, seed, n=1_000, spread=0.5):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), n, p=shares)
    return np.array(centres)[labels] + spread * rng.standard_normal((n, len(centres[0]))), labels


def turned():
    (source, y), (target, hidden) = (clusters(TRIANGLE, [1 / 3] * 3, seed) for seed in (0, 1))
    return source, y, target @ [[1.1, 0.7], [-0.5, 0.8]] + [2.0, 0.5], hidden


@parametrize_with_checks([adapter()])
@pytest.mark.filterwarnings("ignore:no X_target")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dim", [1, 2, 30])
@pytest.mark.parametrize("shift", [0, 1, 40])
def test_other_class_shares_move_no_row_to_another_cluster(dim, shift):
    centres = np.outer([-5, 5], np.ones(dim))
    (source, y), (target, _) = clusters(centres, [0.5, 0.5], 0), clusters(centres, [0.9, 0.1], 1)
    fitted = adapter()
    moved = fitted.fit_transform(source, y, X_target=target + shift)
    np.testing.assert_allclose(moved, source + shift, atol=0.1)
    np.testing.assert_allclose(fitted.target_shares_, [0.9, 0.1], atol=0.03)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    "data", [make_moons(800, noise=0.15, random_state=0), load_digits(return_X_y=True)]
)
def test_no_shift_means_no_change(data, labelled):
    x, y = data
    own = np.random.default_rng(0).random(len(x)) < 0.5
    moved = adapter().fit_transform(x[own], y[own] if labelled else None, X_target=x[~own])
    np.testing.assert_array_equal(moved, x[own])


def test_each_class_follows_its_own_part_of_the_target():
    source, y, target, hidden = turned()
    fitted = adapter()
    moved = fitted.fit_transform(source, y, X_target=target)
    assert LogisticRegression().fit(source, y).score(target, hidden) < 0.8
    assert LogisticRegression().fit(moved, y).score(target, hidden) > 0.99
    for label in range(3):
        own, other = moved[y == label], target[hidden == label]
        np.testing.assert_allclose(own.mean(0), other.mean(0), atol=0.05)
        np.testing.assert_allclose(np.cov(own.T), np.cov(other.T), atol=0.08)
    np.testing.assert_array_equal(fitted.transform(source, y), moved)
    np.testing.assert_allclose([fitted.transform([row])[0] for row in source[:9]], moved[:9])
    assert fitted.divergences_[1] < fitted.divergences_[0] / 20


def test_classes_that_are_not_round():
    (source, y), (target, hidden) = (make_moons(1_000, noise=0.08, random_state=s) for s in (0, 1))
    target = target @ [[0.94, 0.34], [-0.34, 0.94]] * 3 + [1, 2]
    moved = adapter().fit_transform(source, y, X_target=target)
    assert KNeighborsClassifier().fit(moved, y).score(target, hidden) > 0.95


@pytest.mark.parametrize("y", [None, np.linspace(0, 1, 1_000)])
def test_without_classes_it_is_a_transport(y):
    source, target = np.random.default_rng(0).standard_normal((2, 1_000, 2))
    fitted = adapter().fit(source, y, X_target=3 + 2 * target)
    np.testing.assert_allclose(fitted.transform([[-1, 1]]), [[1, 5]], atol=0.25)


def test_units_and_the_order_of_rows_do_not_matter():
    source, y, target, _ = turned()
    units = np.array([2.0**20, 2.0**-20])
    scaled = adapter().fit_transform(source[::-1] * units, y[::-1], X_target=target[::-1] * units)
    plain = adapter().fit_transform(source, y, X_target=target)
    np.testing.assert_allclose(scaled[::-1] / units, plain, atol=1e-6)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_other_columns_and_match_by_name(library):
    source, y, target, _ = turned()
    table = library.DataFrame(
        {"a": source[:, 0], "note": ["x"] * 1_000, "b": source[:, 1], "zero": 0}
    )
    other = library.DataFrame({"b": target[:, 1], "zero": 0, "a": target[:, 0]})
    moved = adapter().fit_transform(table, np.array(["u", "v", "w"])[y], X_target=other)
    assert (type(moved), list(moved.dtypes)) == (type(table), list(table.dtypes))
    assert not moved["zero"].to_numpy().any()
    plain = adapter().fit_transform(source, y, X_target=target)
    assert np.abs(moved[["a", "b"]].to_numpy() - plain).mean() < 0.05


def test_a_pipeline_predicts_on_the_target():
    source, y, target, hidden = turned()
    pipeline = clone(make_pipeline(adapter(new_rows="target"), LogisticRegression()))
    pipeline.set_output(transform="pandas").fit(source, y, flowadapter__X_target=target)
    assert pickle.loads(pickle.dumps(pipeline)).score(target, hidden) > 0.99


@pytest.mark.parametrize(
    ("y", "target", "message"),
    [
        (None, np.ones((9, 3)), "must have 2 columns"),
        (None, np.full((9, 2), np.nan), "has gaps"),
        ([0, 1], np.ones((9, 2)), "must have 9 labels"),
        ([np.nan, *range(8)], np.ones((9, 2)), "y has gaps"),
    ],
)
def test_mistakes_are_named(y, target, message):
    with pytest.raises(ValueError, match=message):
        adapter().fit(np.arange(18.0).reshape(9, 2), y, X_target=target)


@pytest.mark.parametrize("seed", range(6))
def test_labels_that_say_nothing_neither_hide_a_shift_nor_become_separable(seed):
    source, target = np.random.default_rng(seed).standard_normal((2, 200, 1))
    fitted = adapter(assume="measurement")
    moved = fitted.fit_transform(3 * source, np.arange(200) % 2, X_target=target + 1)
    assert (moved.mean(), moved.std()) == pytest.approx((1, 1), abs=0.2)
    assert abs(moved[::2].mean() - moved[1::2].mean()) < 0.45


def test_a_target_of_another_scale_with_blank_columns():
    x, y = load_digits(return_X_y=True)
    target = 0.3 * x[1::2] + 3 + np.random.default_rng(0).normal(0, 0.3, x[1::2].shape)
    moved = adapter().fit_transform(x[::2], y[::2], X_target=target)
    assert KNeighborsClassifier().fit(moved, y[::2]).score(target, y[1::2]) > 0.9


def test_classes_along_one_line_in_many_dimensions():
    centres = np.outer([0, 1.2, 2.4], np.ones(20))
    (source, y), (target, hidden) = (clusters(centres, [1 / 3] * 3, s, 400, 1) for s in (0, 1))
    target = target * np.linspace(0.6, 1.6, 20) + 1
    moved = adapter().fit_transform(source, y, X_target=target)
    assert KNeighborsClassifier().fit(moved, y).score(target, hidden) > 0.95


def test_identifiers_and_flags_stay():
    source, target = (
        pd.DataFrame(
            {"patient_id": np.arange(n) + n, "Unnamed: 0": range(n), "x": np.arange(n) % 7}
        )
        for n in (70, 700)
    )
    source["flag"], target["flag"] = np.arange(70) % 2, 1
    assert adapter().fit_transform(source, X_target=target).equals(source)


def test_irregular_classes_are_labelled_by_their_neighbours():
    x, y = make_classification(
        2_400, 10, n_informative=10, n_redundant=0, n_classes=3, class_sep=2, random_state=10
    )
    mixing = np.eye(10) + 0.1 * np.random.default_rng(0).standard_normal((10, 10))
    source, target = x[:1_200], x[1_200:] @ mixing + 2
    moved = dw.FlowAdapter(random_state=0).fit_transform(source, y[:1_200], X_target=target)
    unshifted = KNeighborsClassifier().fit(source, y[:1_200]).score(x[1_200:], y[1_200:])
    assert KNeighborsClassifier().fit(moved, y[:1_200]).score(target, y[1_200:]) > unshifted - 0.02


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_scaler_that_the_target_would_miss_is_refused(is_nested, tmp_path):
    source, y, target, _ = turned()
    step, prefix = adapter(new_rows="target"), "flowadapter"
    if is_nested:
        step, prefix = make_pipeline(step), "pipeline__flowadapter"
    pipeline = make_pipeline(StandardScaler(), step, LogisticRegression(), memory=str(tmp_path))
    with pytest.raises(ValueError, match=r"through standardscaler .*transform_input"):
        pipeline.fit(source, y, **{f"{prefix}__X_target": target})


def test_a_step_that_would_leave_the_target_as_it_is_may_come_first():
    source, y, target, hidden = turned()
    source[::20, 0] = np.nan
    pipeline = make_pipeline(SimpleImputer(), adapter(new_rows="target"), LogisticRegression())
    assert pipeline.fit(source, y, flowadapter__X_target=target).score(target, hidden) > 0.95


def test_with_routing_the_target_is_scaled_too():
    source, y, target, hidden = turned()
    steps = StandardScaler(), adapter(new_rows="target"), LogisticRegression()
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(*steps, transform_input=["X_target"])
        pipeline.fit(100 * source + 500, y, X_target=100 * target + 500)
        assert pipeline.score(100 * target + 500, hidden) > 0.99


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"method": "paper"}, {}, "method must be one of 'auto', 'published'"),
        ({"assume": "drift"}, {}, "assume must be one of"),
        ({"method": "published"}, {}, "y must be classes"),
        ({"method": "published", "assume": "sampling"}, {}, "always moves"),
        ({}, {"sample_weight": np.ones(8)}, r"sample_weight must have shape \(9,\)"),
        ({}, {"target_weight": -np.ones(9)}, "target_weight must not be negative"),
        ({}, {"sample_weight": np.full(9, np.nan)}, "sample_weight"),
        ({}, {"sample_weight": 10.0 ** np.arange(9)}, "4 rows' worth of weight, found 1.2"),
        ({}, {"batches": ["a"] * 7 + ["b"] * 2}, "batch b needs at least 4 rows, found 2"),
        ({}, {"batches": np.array(["a"] * 5 + [1] * 4, object)}, "mixes text and numbers"),
    ],
)
def test_bad_options_weights_and_batches_are_named(options, arguments, message):
    x = np.arange(18.0).reshape(9, 2)
    with pytest.raises(ValueError, match=message):
        adapter(**options).fit(x, X_target=x + 1, **arguments)
