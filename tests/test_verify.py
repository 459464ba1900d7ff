"""`verify` must agree with right solutions, and with no others."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.equations.paths.simulation import simulate
from driftwell.solution.verification import compare

pytestmark = pytest.mark.usefixtures("without_grid")


def held_against(solution, problem):
    return dataclasses.replace(solution, problem=problem).verify()


@pytest.mark.slow
def test_an_underdamped_well_with_too_little_escape():
    def well(edge):
        """Harmonic up to the edge. Beyond it, a particle runs off."""
        return dw.FokkerPlanck(
            lambda t, x: jnp.array([x[1], jnp.where(x[0] > edge, 1, -x[0]) - x[1] / 2]),
            [0, 0.5], dw.Gaussian([0, 0], 0.3), 5.0,
        )  # fmt: skip

    solution = dw.solve(well(np.inf), progress=False)
    assert solution.verify().agrees
    check = held_against(solution, well(2.6))
    assert check.distance < check.noise + check.allowance
    assert not check.agrees
    assert "at t = 5" in check.finding


@pytest.mark.slow
def test_the_simulations_own_step_is_not_held_against_a_solution():
    problem = dw.FokkerPlanck(
        lambda t, x: jnp.array([x[1], -x[0]]), [0, 1e-4], dw.Gaussian([10, 0], 1e-4), 50.0
    )
    assert dw.solve(problem, progress=False).verify(1_000).agrees


@pytest.mark.slow
def test_a_pulse_that_the_solution_lacks():
    def kicked(size):
        return dw.FokkerPlanck(
            lambda t, x: -x + size * (jnp.abs(t - 0.777) < 1e-6), 1.0, dw.Gaussian(1, 1), 1.0
        )

    assert not held_against(dw.solve(kicked(0.0), progress=False), kicked(1e5)).agrees


@pytest.mark.slow
def test_a_mean_field_that_amplifies_noise():
    def runaway(start):
        return dw.FokkerPlanck(lambda t, x: -x, 0.5, start, 6.0, interaction=lambda t, x, y: 2 * y)

    solution = dw.solve(runaway(dw.Gaussian(0.001, 0.5)), progress=False)
    assert solution.verify(2_000).agrees
    wrong = dataclasses.replace(solution, problem=runaway(dw.Gaussian(0.0005, 0.5)))
    assert "in the solution" in wrong.verify(2_000).finding
    # Plain draws of a start have a mean that is too noisy for this growth.
    coarse = dataclasses.replace(
        solution, problem=runaway(dist.MultivariateNormal(np.array([0.001]), 0.5 * np.eye(1)))
    )
    with pytest.warns(dw.AccuracyWarning, match="verify cannot tell"):
        assert not coarse.verify(1_000).agrees


@pytest.mark.slow
def test_the_simulation_finds_the_right_well():
    problem = dw.FokkerPlanck(
        lambda t, x: x - x**3,
        0.25,
        dw.Gaussian(0.001, 0.3),
        40.0,
        interaction=lambda t, x, y: y - x,
    )
    with precise():
        draws = simulate(problem, np.array([20.0, 40]), 2**14, np.random.default_rng(0), 10**4)
    assert draws.mean((1, 2, 3)) == pytest.approx([0.1324, 0.7873], abs=0.02)


@pytest.mark.parametrize("law", [stats.norm(), stats.cauchy(), stats.lognorm(2), stats.uniform()])
def test_draws_of_one_law_agree_and_half_an_escape_does_not(law):
    rng, times = np.random.default_rng(0), np.ones(1)
    for _ in range(5):
        own, other = law.rvs((2, 1, 100_000, 1), random_state=rng)
        assert compare(times, own, other[None], ("x",), 1e-3, rng).agrees
    own[0, :500], other[0, :1_000] = 1e9 + own[0, :500], 1e9 + other[0, :1_000]
    assert not compare(times, own, other[None], ("x",), 1e-3, rng).agrees
