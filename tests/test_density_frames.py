"""The parts of `NeuralDensity` that move a window's frame, and that carry it into the next."""

import jax
import numpy as np
import pytest
from scipy import linalg

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.distributions.domains import whole_space
from driftwell.matching.density.check import _log_mass
from driftwell.matching.density.frame import TERMS, DensityFrame
from driftwell.matching.density.moments import followed_moments
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import NODES
from driftwell.matching.density.registration import registered
from driftwell.matching.density.training import Weights
from driftwell.matching.density.window import DensityWindow

WIDTH, PULL = 0.15, 2.0


def arc(z):
    """A thin ring of radius 1.4, most of whose mass lies towards the first axis."""
    radius = np.linalg.norm(z, axis=1, keepdims=True)
    outward, gap = z / radius, (radius - 1.4) / WIDTH
    values = PULL * outward[:, 0] - gap[:, 0] ** 2 / 2 - np.log(radius[:, 0])
    along = PULL * ([1, 0] - outward[:, :1] * outward) / radius
    return values, along - outward * (gap / WIDTH + 1 / radius)


def maps_for_an_arc(angle):
    rng, size = np.random.default_rng(0), (len(NODES), 4096)
    turns = rng.vonmises(0, PULL, size) + angle * NODES[:, None]
    y = rng.normal(1.4, WIDTH, size)[..., None] * np.stack([np.cos(turns), np.sin(turns)], 2)
    guides = np.tile(np.eye(3), (len(NODES), 1, 1))
    guides[:, 2, :2] = -y.mean(1)
    return registered(np.eye(3), guides, NODES, y, np.ones(size[1]), arc, 0.3)


def test_a_frame_turns_about_the_centre_of_a_ring_and_not_about_its_mean():
    for s, found in zip(NODES, maps_for_an_arc(2.0), strict=True):
        back = linalg.expm(2.0 * s * np.array([[0, -1], [1, 0]]))
        np.testing.assert_allclose(found[:2, :2], back, atol=0.15)
        assert np.abs(found[2, :2]).max() < WIDTH / 3


def test_a_law_at_rest_leaves_the_frame_at_rest():
    assert maps_for_an_arc(0.0) is None


def random_network(rng):
    network = Perceptron.untrained(rng, 2, (6, 5))
    return jax.tree.map(lambda m: m + 0.3 * rng.standard_normal(m.shape, np.float32), network)


@pytest.mark.parametrize("pace", [0.0, 0.7])
def test_a_continued_network_begins_where_the_last_one_ends(pace):
    rng = np.random.default_rng(1)
    network, z = random_network(rng), rng.standard_normal((9, 2), np.float32)
    following = network.continued(pace)
    np.testing.assert_allclose(following(0.0, z), network(1.0, z), atol=1e-4)
    assert np.allclose(following(1.0, z), network(1.0, z), atol=1e-4) == (pace == 0)


def test_a_learned_change_of_frame_goes_into_the_window_whole():
    rng, constant = np.random.default_rng(2), np.eye(TERMS)[0]
    parts = [3e6, -2e-6], [[1e-6, 2e-6], [-1e6, 3e6]], 0.5
    frame = DensityFrame(*(np.multiply.outer(constant, part) for part in parts))
    weights = Weights(random_network(rng), 0.03 * rng.standard_normal((3, 2 * TERMS), np.float32))
    planned = DensityWindow(0.0, 1.0, whole_space(2), frame, weights.network)
    z = rng.standard_normal((9, 2), np.float32)
    for s in (0.0, 0.4, 1.0):
        found = weights.in_window(planned).log_density(s, planned.to_x(s, z))
        trained = 0.5 + weights.shape(np.full(9, s, np.float32), z)
        np.testing.assert_allclose(found, trained, atol=3e-3)
        assert np.abs(found - planned.log_density(s, planned.to_x(s, z))).max() > 0.01


def test_the_change_in_mass_is_unbiased_and_knows_its_noise():
    """A normal log ratio with variance 4 has the means -2 and 2 under the two laws of paths."""
    rng, weights = np.random.default_rng(3), np.ones(200)
    draws = ((rng.normal(-1.7, 2, 200), rng.normal(2.3, 2, (2, 200))) for _ in range(300))
    levels, variances = np.transpose([_log_mass(a, weights, b, weights) for a, b in draws])
    assert levels.mean() == pytest.approx(0.3, abs=0.02)
    assert variances.mean() == pytest.approx(levels.var(), rel=0.3)


@pytest.mark.parametrize("rate", [1.0, 1e4])
@precise()
def test_moments_of_a_linear_drift_have_none_of_the_points_noise(rate):
    axes = np.array([[0.6, 0.8], [-0.8, 0.6]])
    rates, times = np.array([rate, 0.5]), np.linspace(0, 1, 7)[:, None]
    matrix, start = (axes * rates) @ axes.T, dw.Gaussian([1, 2], 4.0)
    equation = dw.FokkerPlanck(lambda t, x: -matrix @ x, 1.0, start, 1.0)
    paths = np.random.default_rng(0).standard_normal((7, 256, 2))
    frame = DensityFrame.at_rest(start.mean, np.eye(2) / 2, 0.0)
    means, covs = followed_moments(equation, times[:, 0], paths, np.ones(256), frame)
    decay = np.exp(-rates * times)
    np.testing.assert_allclose(means @ axes, start.mean @ axes * decay, atol=1e-8)
    variances = 4 * decay**2 + (1 - decay**2) / rates
    np.testing.assert_allclose(axes.T @ covs @ axes, variances[:, None] * np.eye(2), atol=1e-8)
