"""Interactions that amplify small errors, as near the onset of order."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import driftwell as dw

pytestmark = pytest.mark.usefixtures("without_grid")


def two_wells(dim):
    first = np.arange(dim) == 0
    return dw.FokkerPlanck(
        lambda t, x: jnp.where(first, x - x**3, -x), 0.25, dw.Gaussian(0.001 * first, 0.3), 40.0,
        interaction=lambda t, x, y: first * (y - x),
    )  # fmt: skip


def oscillators():
    return dw.FokkerPlanck(
        lambda t, x: 0 * x, 1.0, dist.VonMises(1.0, 0.002), 4.0,
        interaction=lambda t, x, y: 4 * jnp.sin(y - x), domain=dw.Periodic(-np.pi, np.pi),
    )  # fmt: skip


def runaway_mean(start, t1=14.0):
    """The mean grows as exp(t), and the variance stays at 1/2."""
    return dw.FokkerPlanck(lambda t, x: -x, 0.5, start, t1, interaction=lambda t, x, y: 2 * y)


def best_effort(problem, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dw.AccuracyWarning)
        try:
            return dw.solve(problem, progress=False, **settings)
        except dw.SolveError as error:
            return error.partial


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 3])
def test_a_tiny_mean_that_runs_away(dim):
    solution = dw.solve(runaway_mean(dw.Gaussian(np.full(dim, 1e-6), 0.5)), progress=False)
    np.testing.assert_allclose(solution.moments(14)[0], 1e-6 * np.exp(14), rtol=0.01)


@pytest.mark.slow
def test_a_variance_that_runs_away():
    problem = dw.FokkerPlanck(
        lambda t, x: -x, 1.0, dw.Gaussian(0, 1 - 1e-5), 12.0,
        interaction=lambda t, x, y: 1.5 * x * (y**2 - 1),
    )  # fmt: skip
    # u = 1 - variance obeys the logistic equation u' = u - 3 u^2.
    exact = 1 - 1 / (3 + (1e5 - 3) * np.exp(-12))
    assert dw.solve(problem, progress=False).moments(12)[1].item() == pytest.approx(exact, 1e-3)


@pytest.mark.slow
def test_a_mean_field_from_the_far_tail_is_not_converged():
    problem = dw.FokkerPlanck(
        lambda t, x: -x, 1.0, dw.Gaussian(0, 1), 1.0, interaction=lambda t, x, y: 1e5 * (y > 4.5)
    )
    solution = best_effort(problem)
    assert solution.status == "stalled"
    # The force is 0.34 at first, which shifts the law by 0.21.
    assert solution.error.estimate > 0.21**2 / 2 / 3


@pytest.mark.slow
def test_a_crowd_too_coarse_for_the_growth_is_not_converged():
    # Only draws can stand for this start, and their mean is off by far more than 1e-6.
    start = dist.MultivariateNormal(jnp.full(2, 1e-6), 0.5 * jnp.eye(2))
    with pytest.raises(dw.SolveError, match="makes small errors grow") as caught:
        dw.solve(runaway_mean(start, 8.0), progress=False)
    assert caught.value.partial.status == "stalled"


@pytest.mark.slow
def test_one_solve_alone_is_not_converged():
    problem = dw.FokkerPlanck(
        lambda t, x: -(x**3), 1.0, dw.Gaussian(0, 0.7), 0.05, interaction=lambda t, x, y: y - x
    )
    with pytest.warns(dw.AccuracyWarning, match="before a further solve could measure"):
        solution = dw.solve(problem, tol=0.1, max_steps=50, progress=False)
    assert solution.status == "stalled"
    assert solution.refine(0.1, progress=False).status == "converged"


@pytest.mark.slow
def test_oscillators_at_the_onset_of_order():
    solution = dw.solve(oscillators(), progress=False)
    order = solution.expectation(lambda x: jnp.array([jnp.cos(x[0]), jnp.sin(x[0])]), 4) @ [1, 1j]
    assert solution.t0 == 0
    assert (abs(order), np.angle(order)) == pytest.approx((0.0544, 1), rel=0.02)
    assert solution.verify().agrees


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 3])
def test_converged_means_the_right_well(dim):
    solution = best_effort(two_wells(dim))
    early, late = solution.moments([20, 40])[0][:, 0]
    # A shift of the mean alone costs this much, for a variance of about 0.3.
    least_kl = max((early - 0.1324) ** 2, (late - 0.7873) ** 2) / 0.6
    print(solution, solution.seconds, early, late)
    assert solution.status != "converged" or least_kl < solution.tol
    assert solution.error.estimate > min(least_kl / 3, 0.1)
