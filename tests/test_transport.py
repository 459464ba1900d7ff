import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats
from sklearn.datasets import make_moons

import driftwell as dw


def normals(n, dim, seed):
    return np.random.default_rng(seed).standard_normal((n, dim))


@pytest.mark.parametrize("unit", [1, 1e6, 1e-6])
def test_new_points_follow_the_map_between_two_normals(tmp_path, unit):
    flow = dw.transport(unit * normals(2_000, 1, 0), unit * (3 + 2 * normals(2_000, 1, 1)))
    points = unit * np.array([[-1.0], [0.0], [1.0]])
    np.testing.assert_allclose(flow(points)[:, 0] / unit, [1, 3, 5], atol=0.12)
    np.testing.assert_allclose([flow(point) for point in points], flow(points), rtol=1e-12)
    flow.save(tmp_path / "flow")
    np.testing.assert_array_equal(dw.load(tmp_path / "flow")(points), flow(points))


@pytest.mark.parametrize("method", [None, dw.LocalLinear()])
def test_sets_that_do_not_overlap(method):
    source = normals(1_000, 3, 0)
    flow = dw.transport(source, 20 + normals(1_000, 3, 1), method=method)
    np.testing.assert_allclose(flow.particles.mean(0), 20, atol=0.15)
    np.testing.assert_allclose(flow.particles.std(0), 1, atol=0.12)


def test_two_modes_along_a_slanted_direction():
    target, axes = normals(4_000, 10, 1), np.linalg.qr(normals(10, 10, 2))[0]
    target[:, 0] = (3 * np.resize([-1, 1], 4_000) + target[:, 0]) / 10**0.5
    moved = dw.transport(normals(4_000, 10, 0), target @ axes.T).particles
    # A normal law is 0.16 away.
    assert stats.ks_2samp(moved @ axes[:, 0], target[:, 0]).statistic < 0.06


# Each is f, and the factor r h'(r) by which its field differs from grad log r, where r = p / q.
DIVERGENCES = {
    "reverse_kl": (lambda r: -np.log(r), lambda r: 1 + 0 * r),
    "forward_kl": (lambda r: r * np.log(r), lambda r: r),
    "pearson": (lambda r: (r - 1) ** 2 / 2, lambda r: r**2),
    "neyman": (lambda r: (r - 1) ** 2 / (2 * r), lambda r: 1 / r),
    "hellinger": (lambda r: (r**0.5 - 1) ** 2, lambda r: r**0.5),
    "jensen_shannon": (
        lambda r: (r * np.log(r) - (r + 1) * np.log((r + 1) / 2)) / 2,
        lambda r: r / (r + 1),
    ),
}


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_it_measures_and_descends_the_divergence_that_is_asked_for(divergence):
    """From N(0, 1) to N(0.5, 1), no two divergences agree in both value and first step."""
    f, factor = DIVERGENCES[divergence]
    source = stats.norm.ppf((np.arange(1_500) + 0.5) / 1_500)
    flow = dw.transport(source, source + 0.5, divergence, dw.LocalLinear(0.5), trajectory=True)
    # The history is a lower estimate, since it takes off what chance would give.
    assert 0.55 < flow.history[0] / f(np.exp(source / 2 - 1 / 8)).mean() < 1
    ends = np.array([-0.75, 1.25])
    left, right = np.interp(ends, source, flow.trajectory[1, :, 0] - source)
    # The kernel widens both laws, to a variance of 1.25.
    exact = factor(np.exp((ends / 2 - 1 / 8) / 1.25))
    assert np.log(right / left) == pytest.approx(np.log(exact[1] / exact[0]), rel=0.2, abs=0.1)
    assert flow.status == "converged"


def test_each_divergence_finds_its_own_map_that_is_far_from_affine():
    target, other = (make_moons(2_000, noise=0.06, random_state=seed)[0] for seed in (0, 1))
    names = "reverse_kl", "forward_kl", "jensen_shannon"
    flows = [dw.transport(normals(2_000, 2, 0), target, name, trajectory=True) for name in names]
    for flow, previous in zip(flows, [flows[-1], *flows], strict=False):
        assert flow.status == "converged"
        assert flow.history[-1] < flow.history[0] / 20
        assert dw.metrics.energy_distance(flow(normals(2_000, 2, 7)), other) < 3e-3
        np.testing.assert_allclose(flow(flow.trajectory[0]), flow.particles, atol=1e-9)
        assert np.abs(flow.particles - previous.particles).max() > 0.01


def test_in_one_dimension_it_finds_the_quantile_map():
    target = np.random.default_rng(1).exponential(size=20_000)
    x = np.linspace(-1.5, 1.5, 7)
    found = dw.transport(normals(20_000, 1, 0), target)(x)
    np.testing.assert_allclose(found, stats.expon.ppf(stats.norm.cdf(x)), atol=0.06)


def test_an_all_zero_column_stays_zero():
    source, target = (
        np.c_[x, np.zeros(500)] for x in (normals(500, 2, 0), normals(500, 2, 1) ** 2)
    )
    assert not dw.transport(source, target).particles[:, 2].any()


def test_rows_that_cannot_be_split_give_a_warning():
    with pytest.warns(dw.AccuracyWarning, match="not reached"):
        flow = dw.transport(np.arange(1_000) % 2, normals(1_000, 1, 0))
    assert flow.status == "stalled"


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(1, 3), st.sampled_from([2.0**-20, 2.0**20]))
@pytest.mark.filterwarnings("ignore::driftwell.core.errors.AccuracyWarning")
def test_units_and_the_order_of_rows_do_not_matter(seed, dim, unit):
    source, target = normals(300, dim, seed), np.exp(normals(200, dim, seed + 100) / 2)
    units = unit ** np.resize([1, -1], dim)
    scaled = dw.transport(source[::-1] * units, target[::-1] * units).particles[::-1] / units
    np.testing.assert_allclose(scaled, dw.transport(source, target).particles, atol=1e-6)


def test_data_frames_are_matched_by_name():
    source = pd.DataFrame(normals(300, 2, 0) + np.array([0, 100]), columns=["a", "b"])
    np.testing.assert_allclose(
        dw.transport(source, source[["b", "a"]]).particles, source, atol=1e-6
    )
