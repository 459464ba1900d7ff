"""A Langevin flow to a Gaussian mixture has sharp ridges between wells that are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.equations.wells import wells_of
from driftwell.matching.density.frame import DensityFrame
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import Stepping
from driftwell.matching.density.well_features import WellFeatures
from driftwell.matching.density.window import DensityWindow

WEIGHTS, MEANS = np.array([0.6, 0.3, 0.1]), np.array([[-6.0, 0], [6, 1], [0, 9]])
COVS = np.array([[[1, 0.6], [0.6, 1]], [[0.3, 0], [0, 2]], [[2, 0], [0, 0.5]]])
NOISE = np.array([[2, 0.5], [0.5, 1]])
PEAKS = np.log(WEIGHTS) - np.linalg.slogdet(COVS)[1] / 2


def towards_mixture(units=(1.0, 1.0), turning=0.0):
    units = np.array(units)

    def log_density(y):
        offsets = y - MEANS
        squares = jnp.einsum("ki,kij,kj->k", offsets, np.linalg.inv(COVS), offsets)
        return jax.nn.logsumexp(PEAKS - squares / 2)

    def drift(t, x):
        mobility = NOISE + turning * np.array([[0, 1], [-1, 0]])
        return units * (mobility @ jax.grad(log_density)(x / units))

    start = dw.Gaussian(units * [0, 2], 16 * units**2)
    return dw.FokkerPlanck(drift, NOISE * np.outer(units, units), start, 1.0)


@pytest.mark.parametrize("units", [(1.0, 1.0), (1e-7, 1e5)])
@precise()
def test_the_wells_are_the_mixtures_components(units):
    wells = wells_of(towards_mixture(units))
    order = np.argsort(wells.means[:, 0])[[0, 2, 1]]
    np.testing.assert_allclose(wells.means[order] / units, MEANS, atol=1e-3)
    covs = np.linalg.inv(wells.precisions[order] * np.outer(units, units))
    np.testing.assert_allclose(covs, COVS, atol=1e-3)
    assert np.ptp(wells.peaks[order] - PEAKS) < 1e-3


@precise()
def test_a_drift_that_circulates_or_has_broad_ridges_has_no_such_wells():
    assert wells_of(towards_mixture(turning=0.5)) is None
    start = dw.Gaussian([0, 0], 1.0)
    assert wells_of(dw.FokkerPlanck(lambda t, x: x - x**3, 0.04, start, 1.0)) is None
    assert wells_of(dw.FokkerPlanck(lambda t, x: x, 1.0, start, 1.0)) is None


@pytest.fixture(scope="module")
@precise()
def window():
    equation, rng = towards_mixture(), np.random.default_rng(0)
    x = equation.initial.draw(rng, 256)
    wells = WellFeatures.of(wells_of(equation), x).until(x / 2, np.ones(256))
    network = Perceptron.untrained(rng, 5, (16, 4)).for_wells(3)
    network = jax.tree.map(lambda m: m + 0.1 * rng.standard_normal(m.shape, np.float32), network)
    frame = DensityFrame.at_rest(np.zeros(2), np.eye(2) / 4, 0.0)
    return DensityWindow(0.2, 0.7, equation.domain, frame, network, wells)


@precise()
@pytest.mark.slow
def test_the_residual_is_that_of_automatic_differentiation(window):
    equation = towards_mixture()
    root = Stepping.of(equation).root

    def g(t, x):
        return window.log_density(window.local_time(t), x[None])[0]

    def expected(t, x):
        drift, score = equation.drift(t, x[None])[0], jax.grad(g, 1)(t, x)
        divergence = jnp.trace(jax.jacfwd(lambda y: equation.drift(t, y[None])[0])(x))
        spreading = (NOISE * jax.hessian(g, 1)(t, x)).sum() + score @ NOISE @ score
        return 0.5 * (jax.grad(g)(t, x) + drift @ score + divergence - spreading)

    # These points cross a ridge.
    t, x = jnp.asarray(0.55), np.linspace([-1.0, 0], [4, 2], 24)
    log_density, residual = jax.jit(DensityWindow.residual)(window, equation, root, t, x)
    np.testing.assert_allclose(log_density, window.host_log_density(0.7, x), atol=1e-4)
    wanted = jax.jit(jax.vmap(expected, (None, 0)))(t, x)
    np.testing.assert_allclose(residual, wanted, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("weight", [-5.0, 5.0])
def test_the_tails_fall_whatever_the_weights_are(window, weight):
    network = window.network._replace(bypass=weight * np.eye(1, 6, dtype=np.float32))
    x = 1e4 * np.random.default_rng(0).standard_normal((200, 2))
    bound = -((x / 4) ** 2).sum(1) / 2
    assert (window._replace(network=network).host_log_density(0.5, x) < 0.8 * bound).all()


@pytest.mark.slow
def test_the_default_follows_a_law_that_splits_and_stores_it(tmp_path):
    def pull(y, xp=np):
        return 6 * xp.tanh(6 * y - 1) - y

    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((5, 5)))[0]

    def drift(t, x):
        y = x @ axes
        return axes @ jnp.r_[pull(y[:1], jnp), -y[1:]]

    equation = dw.FokkerPlanck(drift, 1.0, dw.Gaussian(np.zeros(5), 9.0), 1.0)
    solution = dw.solve(equation, tol=3e-3, progress=False)
    start = stats.norm(0, 3).pdf
    first = FiniteVolumeLaw(-18, 18, start, lambda t, x, p: pull(x), lambda x, p: p, 1.0, 4_000)
    for t in (0.03, 0.2, 1.0):
        y = (x := solution.sample(t, 4_000)) @ axes
        others = stats.norm.logpdf(y[:, 1:], 0, np.sqrt(1 + 8 * np.exp(-2 * t))).sum(1)
        gaps = solution.log_density(t, x) - first.log_density(t, y[:, :1]) - others
        assert np.mean(np.expm1(-gaps) + gaps) < min(3e-3, 2 * solution.error.estimate)

    solution.save(tmp_path / "file")
    loaded = dw.load(tmp_path / "file")
    assert loaded.path.trained[0].window.wells is not None
    np.testing.assert_array_equal(loaded.log_density(1.0, x), solution.log_density(1.0, x))
    assert np.abs(loaded.velocity(1.0, x) - solution.velocity(1.0, x)).mean() < 0.05


@precise()
def test_a_point_on_a_ridge_falls_into_both_wells():
    equation = dw.FokkerPlanck(lambda t, x: 6 * jnp.tanh(6 * x) - x, 1.0, dw.PointMass(0.0), 1.0)
    np.testing.assert_allclose(np.sort(wells_of(equation).means[:, 0]), [-6, 6], atol=1e-3)
