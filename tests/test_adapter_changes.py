"""The adapter tells who was sampled from how they were measured, and acts on each as it should."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import driftwell as dw
from driftwell.estimators.adapt.couplings import coupling
from driftwell.estimators.adapt.features import RIDGES, fit_ridge
from driftwell.estimators.adapt.weights import resampled


def adapter(**options):
    return dw.FlowAdapter(random_state=0, **options)


def gaussians(shares, seed, n=600, apart=4.0):
    """Unit Gaussians in 4-D, whose means are all equally far apart."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), n, p=shares)
    return apart / 2**0.5 * np.eye(4)[labels] + rng.standard_normal((n, 4)), labels


def animals(ages, seed):
    """Two lengths and two masses, which grow with age by an allometric law."""
    size = 1 - np.exp(-ages / 6)[:, None]
    noise = np.random.default_rng(seed).normal(0, 0.05, (len(ages), 4))
    return size ** [1, 1.1, 3, 2.8] * np.exp(noise)


def accuracy(x, y, target, hidden):
    return KNeighborsClassifier().fit(x, y).score(target, hidden)


@pytest.mark.parametrize("labelled", [False, True])
def test_large_tumours_are_weighted_and_not_moved(labelled):
    x, y = load_breast_cancer(return_X_y=True)
    own = np.arange(len(x)) % 2 == 0
    target, fitted = x[~own & (x[:, 0] > 13.4)], adapter()
    moved = fitted.fit_transform(x[own], y[own] if labelled else None, X_target=target)
    np.testing.assert_array_equal(moved, x[own])
    assert (fitted.change_, fitted.kind_) == ("sampling", "none")
    assert "a reweighting of the source explains the target" in fitted.summary()
    mean = np.average(x[own, 0], weights=fitted.sample_weight_)
    assert mean == pytest.approx(target[:, 0].mean(), abs=0.2 * x[:, 0].std())


def test_the_weights_are_the_density_ratio():
    rng = np.random.default_rng(0)
    source, pool = rng.standard_normal((2, 4_000, 3))
    chances = 1 / (1 + np.exp(-2 * np.array([source[:, 0], pool[:, 0]])))
    fitted = adapter().fit(source, X_target=pool[rng.random(4_000) < chances[1]])
    assert np.abs(fitted.sample_weight_ - 2 * chances[0]).mean() < 0.13


def test_the_young_lie_beyond_the_adults_but_obey_their_law():
    rng = np.random.default_rng(0)
    adults, young = rng.uniform(5, 15, 700), rng.uniform(2, 7, 700)
    fitted = adapter().fit(animals(adults, 1), adults > 6.5, X_target=animals(young, 2))
    assert fitted.kind_ == "none"
    assert "where the columns' relations lead" in fitted.summary()
    assert fitted.target_shares_[1] == pytest.approx(0.1, abs=0.07)
    scale = adapter().fit(animals(adults, 1), X_target=animals(adults, 2) * [1, 1, 1.4, 1])
    assert scale.change_ == "measurement"


def test_a_normal_cloud_that_slid_along_its_axis_is_left_unless_the_cause_is_known():
    rng = np.random.default_rng(2)
    source, target = rng.standard_normal((2, 500, 1)) + 0.3 * rng.standard_normal((2, 500, 5))
    fitted = adapter()
    np.testing.assert_array_equal(fitted.fit_transform(source, X_target=target + 2.2), source)
    assert (fitted.change_, "mixed evidence" in fitted.summary()) == ("unclear", True)
    moved = adapter(assume="measurement").fit_transform(source, X_target=target + 2.2)
    np.testing.assert_allclose(moved, source + 2.2, atol=0.15)
    assert (
        adapter(assume="sampling").fit(source, X_target=target * [1, -1, 1, 3, 1]).kind_ == "none"
    )


@pytest.mark.parametrize("seed", range(3))
def test_unequal_shares_with_a_change_of_scale(seed):
    (source, y), (clean, hidden) = (
        gaussians([1 / 3] * 3, seed),
        gaussians([0.8, 0.15, 0.05], 9 + seed),
    )
    fitted = adapter()
    moved = fitted.fit_transform(source, y, X_target=1.5 * clean + 1)
    assert np.abs(moved - (1.5 * source + 1)).mean() < 0.25
    assert LogisticRegression().fit(moved, y).score(1.5 * clean + 1, hidden) > 0.94
    shares = np.bincount(hidden) / len(hidden)
    np.testing.assert_allclose(fitted.target_shares_, shares, atol=0.025)
    np.testing.assert_allclose(np.bincount(y, fitted.sample_weight_) / len(y), shares, atol=0.025)


def test_a_batch_effect_on_wines_of_other_shares():
    x, y = load_wine(return_X_y=True)
    rng, rows = np.random.default_rng(0), np.arange(len(x))
    kept = (rows % 2 == 1) & ((y != 1) | (rows % 8 == 1))
    gains, offsets = rng.lognormal(0, 0.3, 13), x.std(0) * rng.standard_normal(13)
    moved = adapter().fit_transform(x[::2], y[::2], X_target=gains * x[kept] + offsets)
    assert np.abs(((moved - offsets) / gains - x[::2]) / x.std(0)).mean() < 0.25


def test_a_curved_response_is_undone_column_by_column():
    (source, y), (clean, _) = gaussians([0.5, 0.5], 0, 2_000), gaussians([0.5, 0.5], 1, 2_000)
    fitted = adapter()
    moved = fitted.fit_transform(source, y, X_target=np.exp(clean / 2))
    assert fitted.kind_ == "scale"
    assert np.abs(2 * np.log(moved) - source).mean() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1.5, 1)])
def test_the_bounds_on_the_shares_cover_and_are_narrow(gain, offset):
    bounds = []
    for seed in range(60):
        (source, y), (clean, _) = (
            gaussians([0.5, 0.5], seed, 400, 3),
            gaussians([0.8, 0.2], 99 + seed, 400, 3),
        )
        bounds.append(
            adapter().fit(source, y, X_target=gain * clean + offset).target_share_bounds_[0]
        )
    low, high = np.transpose(bounds)
    assert ((low < 0.8) & (high > 0.8)).mean() >= 0.9
    assert np.median(high - low) < 0.25


def test_a_count_is_a_measurement_and_many_labels_are_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(1, 25, 600)
    noise = rng.standard_normal((600, 3))
    counted, coded = y[:, None] / 5 + noise, 2 * rng.standard_normal((25, 3))[y] + noise
    assert adapter().fit(counted, y, X_target=counted).target_shares_ is None
    assert adapter().fit(noise, y, X_target=noise).classes_ is None
    assert len(adapter().fit(counted, y.astype(str), X_target=counted).classes_) == 24
    assert len(adapter().fit(coded, y, X_target=coded).classes_) == 24


@pytest.mark.parametrize("degrees", [30, -70])
def test_turned_moons_are_turned_back(degrees):
    (source, y), (clean, _) = (make_moons(600, noise=0.1, random_state=s) for s in (0, 1))
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = np.array([[cos, sin], [-sin, cos]])
    moved = adapter().fit_transform(source, y, X_target=clean @ turn)
    assert np.abs(moved - source @ turn).mean() < 0.04


@pytest.mark.parametrize(
    "distort",
    [
        lambda images: ndimage.gaussian_filter(images, (0, 0.8, 0.8)),
        lambda images: np.roll(images, 1, 2),
    ],
)
def test_blurred_and_shifted_digits(distort):
    x, y = load_digits(return_X_y=True)
    target = distort(x[1::2].reshape(-1, 8, 8)).reshape(-1, 64)
    moved = adapter().fit_transform(x[::2], y[::2], X_target=target)
    assert accuracy(moved, y[::2], target, y[1::2]) > 0.95


def test_embeddings_whose_classes_drift_move_class_by_class():
    rng, y = np.random.default_rng(0), np.arange(600) % 6
    means, drifts = 0.6 * rng.standard_normal((2, 6, 60))
    source, target = rng.standard_normal((2, 600, 60)) + means[y]
    drifts = 0.6 * (drifts - drifts.mean(0))
    fitted = adapter()
    moved = fitted.fit_transform(source, y, X_target=target + drifts[y])
    assert np.abs(moved - source - drifts[y]).mean() < 0.5 * np.abs(drifts).mean()
    np.testing.assert_array_equal(fitted.transform(source, y), moved)
    assert (fitted.transform(source) == moved).all(1).mean() > 0.97


def test_weights_undo_a_survey_that_oversampled_on_both_sides():
    rng = np.random.default_rng(0)
    source, target = rng.standard_normal((2, 6_000, 2))
    chances = np.where([source[:, 0] > 0, target[:, 1] < 0], 1, 0.25)
    own, other = rng.random((2, 6_000)) < chances
    weights = {"sample_weight": 1 / chances[0, own], "target_weight": 1 / chances[1, other]}
    assert adapter().fit(source[own], X_target=target[other], **weights).kind_ == "none"
    fitted = adapter()
    moved = fitted.fit_transform(source[own], X_target=target[other] + 5, **weights)
    np.testing.assert_allclose(moved, source[own] + 5, atol=0.1)
    np.testing.assert_allclose(fitted.sample_weight_, weights["sample_weight"])


def test_each_batch_gets_its_own_treatment():
    (clean, y), (target, _) = gaussians([1 / 3] * 3, 0, 1_800), gaussians([1 / 3] * 3, 1)
    sites, places = np.array(["same", "offset", "gain"]), np.arange(1_800) % 3
    source = clean * np.array([[1], [1], [2.5]])[places] + np.outer(places == 1, [3, -2, 0, 1])
    fitted = adapter()
    moved = fitted.fit_transform(source, y, X_target=target, batches=sites[places])
    assert fitted.batch_changes_ == {"same": "none", "offset": "measurement", "gain": "measurement"}
    np.testing.assert_array_equal(moved[::3], source[::3])
    assert np.abs(moved - clean).mean() < 0.1
    np.testing.assert_array_equal(fitted.transform(source[1:3], batches=sites[1:]), moved[1:3])
    for batches, message in (None, "takes batches="), (["new"], "holds new"):
        with pytest.raises(ValueError, match=message):
            fitted.transform(source[:1], batches=batches)


def test_the_published_method_takes_each_class_to_its_own_part():
    (source, y), (clean, hidden) = (
        gaussians([1 / 3] * 3, 0, apart=7),
        gaussians([1 / 3] * 3, 1, apart=7),
    )
    target = clean + np.random.default_rng(0).standard_normal((3, 4))[hidden] + 4
    fitted, units = adapter(method="published"), np.array([1, 2.0**10, 2.0**-10, 1])
    moved = fitted.fit_transform(source, y, X_target=target)
    for label in range(3):
        wanted = target[hidden == label].mean(0)
        np.testing.assert_allclose(moved[y == label].mean(0), wanted, atol=0.3)
    np.testing.assert_allclose(fitted.transform(source, y), moved)
    scaled = fitted.fit_transform(source * units, y, X_target=target * units)
    np.testing.assert_allclose(scaled / units, moved, atol=1e-6)


def test_held_out_predictions_are_those_of_a_refit():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((29, 5))
    responses = features[:, :1] + rng.standard_normal((29, 1))
    x, y = features - features.mean(0), responses - responses.mean(0)

    def refit(row, ridge):
        rest, known = np.delete(x, row, 0), np.delete(y, row, 0)
        return x[row] @ np.linalg.solve(rest.T @ rest + ridge * np.eye(5), rest.T @ known)

    options = [np.array([refit(row, ridge) for row in range(29)]) for ridge in RIDGES]
    best = min(options, key=lambda option: ((option - y) ** 2).sum())
    np.testing.assert_allclose(fit_ridge(features, responses).held_out, best, atol=1e-10)


def test_a_coupling_of_two_pairs_has_its_closed_form():
    # The odds ratio of the plan is that of the kernel, and the margins fix the rest.
    plan = coupling(np.array([[0.0, 1.0], [2.0, 0.5]]), np.array([0.3, 0.7]), sweeps=50)
    np.testing.assert_allclose([*plan.sum(1), *plan.sum(0)], [0.3, 0.7, 0.5, 0.5], rtol=1e-5)
    assert plan[0, 0] * plan[1, 1] / plan[0, 1] / plan[1, 0] == pytest.approx(np.exp(2.5), rel=1e-5)


def test_equal_weights_draw_every_row_once():
    assert sorted(resampled(np.full(17, 0.1), np.random.default_rng(0))) == list(range(17))


def test_a_sharp_cut_on_one_column_is_a_selection():
    rng = np.random.default_rng(0)
    age, mix = rng.lognormal(3, 1, 1_200), rng.standard_normal((1_200, 4))
    # The old specimens come from other mixes too, so no relation between columns leads to them.
    is_old = age > 40
    x = np.c_[age, mix + is_old[:, None] * [0.8, -0.8, 0.8, 0]]
    strong = np.log(age) + mix[:, 0] > 3.5
    fitted = adapter().fit(x[~is_old], strong[~is_old], X_target=x[is_old])
    assert (fitted.change_, fitted.kind_) == ("sampling", "none")
    assert "sharp cut" in fitted.summary()
