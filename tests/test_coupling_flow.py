import jax
import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.gallery.references import kl_from_draws
from driftwell.matching.networks.coupling import CouplingNetwork

GRID = FiniteVolumeLaw(
    -4, 4, stats.norm(0.2, 0.5).pdf, lambda t, x, p: 2 * x - x**3, lambda x, p: p, 0.6
)


def wells(dim):
    return dw.FokkerPlanck(lambda t, x: 2 * x - x**3, 1, dw.Gaussian([0.2] * dim, 0.25), 0.6)


def worst_kl(solution):
    def log_density(x):
        return sum(GRID.log_density(0.6, column[:, None]) for column in x.T)

    return kl_from_draws(solution, 0.6, log_density)


@pytest.mark.parametrize("dim", [1, 2, 5])
@precise()
def test_the_map_is_invertible_with_the_right_volume(dim):
    rng = np.random.default_rng(dim)
    network = CouplingNetwork.untrained(rng, dim, 4, 6, 3)
    network = jax.tree.map(lambda w: w + 0.1 * rng.normal(size=w.shape), network)
    z, forward = rng.normal(size=(17, dim)), jax.jit(lambda z: network.forward(0.7, z))
    moved, log_volume = forward(z)
    slopes = jax.jit(jax.vmap(jax.jacfwd(lambda y: forward(y[None])[0][0])))(z)
    np.testing.assert_allclose(log_volume, np.linalg.slogdet(slopes)[1], atol=1e-6)
    np.testing.assert_allclose(network.inverse(0.7, moved)[0], z, atol=1e-6)
    np.testing.assert_allclose(network.forward(0.0, z)[0], z, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2])
def test_bumps_form_and_are_stored(dim, tmp_path):
    dw.solve(wells(dim), dw.CouplingFlow(), tol=1e-2, progress=False).save(tmp_path / "s")
    solution = dw.load(tmp_path / "s")
    assert worst_kl(solution) < min(solution.error.kl_bound, 4e-3)
    x = solution.sample(0.6, 5)
    np.testing.assert_allclose(
        solution.transport(solution.transport(x, 0.6, 0.1), 0.1, 0.6), x, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 2])
def test_the_published_preset_learns(dim, tmp_path):
    method = dw.CouplingFlow.published(steps=600, paths=64, times=4)
    dw.solve(wells(dim), method, tol=10, progress=False).save(tmp_path / "s")
    solution = dw.load(tmp_path / "s")
    # The start itself is 0.9 nats a coordinate away.
    assert worst_kl(solution) < min(solution.error.kl_bound, 0.05 if dim == 1 else 0.5)
