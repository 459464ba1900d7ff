"""Nonlinear systems that are not gradient flows, on default settings, against simulation."""

import jax.numpy as jnp
import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw

pytestmark = [
    pytest.mark.usefixtures("without_grid"),
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning"),
]


def hopf(t, x):
    return (1 - x @ x) * x + jnp.array([-x[1], x[0]])


def van_der_pol(t, x):
    return jnp.array([x[1], (1 - x[0] ** 2) * x[1] - x[0]])


def lorenz_96(t, x):
    return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 2


def fast_and_slow(t, x):
    return jnp.array([x[0] - x[0] ** 3 + 0.3 * x[1], -100 * (x[1] - jnp.sin(x[0]))])


SYSTEMS = {
    "three turns of a Hopf cycle": (hopf, 0.05, dw.Gaussian([1, 0], 0.04), 19.0),
    "three turns of van der Pol": (van_der_pol, [0, 0.1], dw.Gaussian([2, 0], 0.09), 20.0),
    "Lorenz 96 in five dimensions": (lorenz_96, 0.5, dw.Gaussian(np.arange(5) / 2, 0.25), 2.0),
    "rates a hundred apart": (fast_and_slow, [0.25, 25], dw.Gaussian([0.3, 1], 0.25), 5.0),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_agrees_with_simulation(name):
    solution = dw.solve(dw.FokkerPlanck(*SYSTEMS[name]), progress=False)
    check = solution.verify(20_000)
    print(name, solution, f"{solution.seconds:.0f} s", check)
    assert check.distance < 0.03
    assert max(check.mean_errors.max(), check.sd_errors.max()) < 0.04


def test_mass_crosses_a_barrier():
    problem = dw.FokkerPlanck(lambda t, x: x - x**3, 0.15, dw.Gaussian(-1, 0.04), 50.0)
    solution = dw.solve(problem, progress=False)
    grid = FiniteVolumeLaw(
        -3, 3, stats.norm(-1, 0.2).pdf, lambda t, x, p: x - x**3, lambda x, p: 0.15 * p, 50, 1500
    )
    worst = max(grid.kl(solution, t) for t in (1, 5, 15, 50))
    print("barrier", solution, f"{solution.seconds:.0f} s", worst)
    assert worst <= min(solution.error.kl_bound, 1e-3)
