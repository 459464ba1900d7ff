"""The maps that guide the Markov chains are invertible, and have the derivatives they claim."""

import numpy as np
import pytest

from driftwell.sampling.approximation.component import fitted_component
from driftwell.sampling.approximation.whitening import fitted_whitening


@pytest.mark.parametrize(("dim", "stretched"), [(5, 5), (200, 3), (120, 120)])
def test_a_gaussian_is_whitened_wherever_its_draws_lie(dim, stretched):
    rng = np.random.default_rng(dim)
    widths = np.r_[np.geomspace(1e-3, 30, stretched), np.ones(dim - stretched)]
    factor = (
        np.linalg.qr(rng.standard_normal((dim, dim)))[0]
        * widths
        * np.geomspace(1, 1e9, dim)[:, None]
    )
    z = rng.standard_normal((4_000, dim)) / 3
    whitening = fitted_whitening(z @ factor.T, -z @ np.linalg.inv(factor), 1e-3)
    remaining = np.linalg.svd(whitening.whiten(factor.T), compute_uv=False)
    np.testing.assert_allclose(np.log(remaining), 0, atol=0.9)


@pytest.fixture(scope="module")
def funnel():
    """Draws and scores of x[2:] ~ N(x[1], exp(x[0])), and a component that was fitted to them."""
    noise = np.random.default_rng(0).standard_normal((2_000, 12))
    x = np.c_[noise[:, :2], noise[:, 1:2] + np.exp(noise[:, :1]) * noise[:, 2:]]
    children = -noise[:, 2:] / np.exp(x[:, :1])
    parents = np.c_[(noise[:, 2:] ** 2 - 1).sum(1), -children.sum(1)] - x[:, :2]
    scores = np.c_[parents, children]
    return x, scores, fitted_component(x, scores, 0.0, False)


def test_a_funnel_becomes_white_noise(funnel):
    x, scores, component = funnel
    z = component.standardise(x)[0]
    assert np.mean((component.place(z).whiten_score(scores) + z) ** 2) < 0.03


def test_a_component_meets_finite_differences(funnel):
    x, scores, component = funnel
    z, log_volume = component.standardise(x[:3])
    placed = component.place(z)
    np.testing.assert_allclose(placed.x, x[:3])
    np.testing.assert_allclose(placed.log_volume, log_volume)
    for row, pulled in enumerate(placed.whiten_score(scores[:3])):
        up, down = (component.place(z[row] + step * np.eye(12)) for step in (1e-5, -1e-5))
        jacobian = (up.x - down.x) / 2e-5
        assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_volume[row], abs=1e-6)
        expected = jacobian @ scores[row] + (up.log_volume - down.log_volume) / 2e-5
        np.testing.assert_allclose(pulled, expected, atol=1e-6)
