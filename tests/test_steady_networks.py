"""Steady laws above three dimensions."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import driftwell as dw
from driftwell.core.threads import compiled_code_threads
from driftwell.distributions.domains import whole_space
from driftwell.distributions.tempering import Proposal, log_mass_of

HEAT, STIR = 0.5, 0.5 * (np.eye(4, k=1) - np.eye(4, k=-1))
MIXING = np.eye(4) + 0.4 * np.random.default_rng(0).standard_normal((4, 4))
LOG_MASS = np.log(integrate.quad(lambda u: np.exp(-((u**2 - 1) ** 2) / (4 * HEAT)), -4, 4)[0])


def wells(u):
    return (-((u**2 - 1) ** 2) / (4 * HEAT) - LOG_MASS).sum(1), (u - u**3) / HEAT


def true_error(law, log_density):
    x = law.sample(4_000)
    gaps = law.log_density(x) - log_density(x)
    return np.mean(np.expm1(-gaps) + gaps)


@pytest.mark.slow
def test_stirred_wells_along_slanted_axes(tmp_path):
    def drift(t, x):
        return (np.eye(4) + STIR) @ MIXING.T @ (MIXING @ x - (MIXING @ x) ** 3)

    problem = dw.FokkerPlanck(drift, HEAT, dw.PointMass(np.zeros(4)), 1.0)
    law, volume = dw.stationary(problem, progress=False), np.linalg.slogdet(MIXING)[1]
    assert (
        true_error(law, lambda x: wells(x @ MIXING.T)[0] + volume) < 2 * law.error.estimate < 3e-4
    )
    square = integrate.quad(
        lambda u: (u - u**3) ** 2 * np.exp(wells(np.array([[u]]))[0][0]), -4, 4
    )[0]
    value, error = law.entropy_production(error_bar=True)
    assert abs(value - square * ((STIR @ MIXING.T) ** 2).sum() / HEAT) < error < 0.06 * value
    law.save(tmp_path / "law")
    x = law.sample(20)
    assert dw.load(tmp_path / "law").log_density(x) == pytest.approx(law.log_density(x))


@pytest.mark.slow
def test_tempering_measures_a_mass_in_many_dimensions():
    rng, line = np.random.default_rng(0), np.linspace(-3, 3, 6_001)
    chances = np.exp(wells(line[:, None])[0])
    x = rng.choice(line, (4_096, 48), p=chances / chances.sum())
    given = wells, lambda u: wells(u)[0], Proposal(whole_space(48), x), x
    with compiled_code_threads() as threads:
        log_mass, variance = log_mass_of(*given, 0.015**2, lambda: False, threads, rng)
    assert abs(log_mass) < 3 * variance**0.5 <= 0.045


@pytest.mark.slow
def test_wells_that_paths_do_not_cross_are_put_in_doubt():
    problem = dw.FokkerPlanck(
        lambda t, x: jnp.r_[x[0] - x[0] ** 3, -x[1:]], 0.02, dw.PointMass(np.ones(4)), 1.0
    )
    with pytest.warns(dw.AccuracyWarning, match="weights of the wells cannot be trusted"):
        assert dw.stationary(problem, max_time=20, progress=False).status != "converged"


@pytest.mark.slow
def test_walls_need_training():
    problem = dw.FokkerPlanck(
        lambda t, x: -x, 1.0, dw.PointMass(np.ones(4)), 1.0, domain=dw.Box(0, np.inf)
    )
    law = dw.stationary(problem, progress=False)
    assert (
        true_error(law, lambda x: stats.halfnorm.logpdf(x).sum(1)) < 2 * law.error.estimate < 1e-3
    )


@pytest.mark.slow
def test_a_coordinate_that_nothing_holds_runs_off():
    problem = dw.FokkerPlanck(
        lambda t, x: -x * (np.arange(5) > 0), 1.0, dw.PointMass(np.ones(5)), 1.0
    )
    with pytest.raises(dw.SolveError, match="runs off"):
        dw.stationary(problem, progress=False)
