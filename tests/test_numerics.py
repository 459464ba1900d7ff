"""The parts that the solver stands on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftwell as dw
from driftwell.core.arrays import precise, stack, take
from driftwell.distributions.domains import whole_space
from driftwell.equations.first_step import start_of
from driftwell.matching.frame import FRAME_TERMS, MovingFrame, TimeSpan
from driftwell.matching.networks.field import divergence_of
from driftwell.matching.networks.gated import GatedNetwork
from driftwell.matching.paths import runge_kutta
from driftwell.matching.paths.points import WeightedPoints
from driftwell.matching.paths.residual import LawSamples
from driftwell.matching.paths.window import Window
from driftwell.matching.training.feature_directions import nonlinear_directions


def random_network(rng, dim):
    network = GatedNetwork.untrained(rng, dim, 7, 5)
    return jax.tree.map(lambda w: (w + 0.3 * rng.normal(size=w.shape)).astype("f"), network)


def test_jax_sums_large_batches_correctly():
    """One release of JAX was off by 17% here."""
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=(3, 3)).astype("f"), rng.normal(size=(32_769, 3)).astype("f")
    with jax.default_matmul_precision("highest"):
        found = jax.jit(jax.vmap(lambda row: jnp.sum((matrix @ row) ** 2)))(x)
    np.testing.assert_allclose(found, ((x @ matrix.T) ** 2).sum(1), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("mixed", [False, True])
@precise()
def test_closed_form_divergence_matches_autodiff(mixed):
    rng = np.random.default_rng(1)
    network, z, s = random_network(rng, 3), rng.normal(size=(17, 3)).astype("f"), jnp.float32(0.3)
    mix = rng.normal(size=(3, 3)).astype("f") if mixed else None
    slopes = jax.jit(jax.vmap(jax.jacrev(lambda y: network(s, y[None])[0])))(z)
    expected = np.einsum("nij,ij->n", slopes, mix if mixed else np.eye(3))
    np.testing.assert_allclose(network.with_divergence(s, z, mix)[1], expected, atol=1e-4)
    np.testing.assert_allclose(
        divergence_of(lambda y: network(s, y), z, mix)[1], expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("tableau", "order"), [(runge_kutta.CLASSIC, 4), (runge_kutta.CASH_KARP, 5)]
)
@precise()
def test_runge_kutta_order(tableau, order):
    def error(h):
        y = runge_kutta.step(lambda s, y: s * y**2, jnp.array(2 / 1.75), 0.5, h, tableau)[0]
        return abs(y - 2 / (2 - (0.5 + h) ** 2))

    assert np.log2(error(0.02) / error(0.01)) == pytest.approx(order + 1, abs=0.3)


@precise()
def test_a_continued_field_keeps_its_velocity():
    rng = np.random.default_rng(2)

    def frame():
        scales = 0.02 * rng.normal(size=(1, FRAME_TERMS, 2, 2))
        scales[:, 0] += np.diag(rng.uniform(1, 2, 2))
        return MovingFrame(0.1 * rng.normal(size=(1, FRAME_TERMS, 2)), scales)

    plane = whole_space(2)
    old = Window(TimeSpan.of(0, 1, 0.5), frame(), plane, stack([random_network(rng, 2)]))
    new = Window(TimeSpan.of(1, 3, 0.2), frame(), plane)
    new = new._replace(field=old.field.continued(old.map_at(1.0), new.map_at(0.0)))
    x = rng.normal(size=(5, 2))
    before, after = (take(w.component(0).velocity(np.float64(1), x), ...) for w in (old, new))
    np.testing.assert_allclose(after[0], before[0], rtol=1e-4, atol=1e-4)


def test_features_lie_in_the_few_directions_along_which_a_drift_bends():
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((40, 3)))[0]
    problem = dw.FokkerPlanck(
        lambda t, x: -x - axes @ (x @ axes) ** 3, 1.0, dw.Gaussian(np.zeros(40), 1.0), 1.0
    )
    rng = np.random.default_rng(1)
    window = Window(TimeSpan.of(0, 1), MovingFrame.identity(1, 40), problem.domain)
    with precise():
        (bases,) = nonlinear_directions(problem, window, LawSamples(), rng)
        bulk = WeightedPoints.quasi_random(start_of(problem, 1e-3), rng)
        field = dw.NeuralODE().first_field(problem, window, bulk, rng)
    np.testing.assert_allclose(np.linalg.norm(bases @ axes, axis=-1), 1, atol=1e-3)
    assert field.inner.shape == (1, 40, 144)
