"""The Wiener first-passage law against long sums, quadrature and the grid."""

import jax
import numpy as np
import pytest
from likelihoods import assert_is_maximum, decision, decision_rate, decisions
from scipy import integrate, stats

import driftwell as dw


def wiener(drift, low, high, start=0.0, noise=0.5):
    walls = dw.Box(low, high, "absorbing")
    return dw.FokkerPlanck(lambda t, x: drift, noise, dw.PointMass(start), 1.0, domain=walls)


def between(drift, wall, start=0.0):
    return wiener(drift, -wall, wall, start)


def terms(model, data, **parameters):
    likelihood = dw.log_likelihood(model, data)
    likelihood(**parameters)
    objective = likelihood.objectives[0][0]
    assert "Wiener" in str(objective)
    vector = likelihood.objectives.layout.flatten("", parameters)
    with jax.enable_x64():
        return objective.anchored(vector)[0].log_likelihood


@pytest.mark.parametrize(("drift", "start"), [(0.0, 0.0), (3.0, 0.9), (-6.0, -0.2)])
def test_rates_and_survival_on_both_sides_of_the_crossover(drift, start):
    t, given = np.geomspace(0.02, 6, 25), {"drift": drift, "wall": 1.0, "start": start}
    rates = np.array([decision_rate(t, side, drift, 1.0, start) for side in (0, 1)])
    for side in (0, 1):
        found = terms(between, dw.ExitTimes(t, side), **given)
        np.testing.assert_allclose(found, np.log(rates[side]), atol=1e-9)
    found = terms(between, dw.ExitTimes(t), **given)
    np.testing.assert_allclose(found, np.log(rates.sum(0)), atol=1e-9)

    def lost(s):
        return sum(decision_rate(s, side, drift, 1.0, start)[0] for side in (0, 1))

    left = [integrate.quad(lost, s, s + 16, epsabs=0, epsrel=1e-7)[0] for s in t]
    found = terms(between, dw.ExitTimes(t, censored=True), **given)
    np.testing.assert_allclose(found, np.log(left), atol=1e-6)


def test_one_wall_in_any_units_gives_walds_law_far_into_its_tails():
    def model(speed):
        return wiener(-speed, 3e-9, np.inf, 5e-9, 2e-24)

    law, t = stats.invgauss(1 / 3, scale=1e6), np.geomspace(1e3, 1e8, 30)
    data = dw.ExitTimes(np.r_[t, t], np.repeat([0, -1], 30))
    exact = np.r_[law.logpdf(t), law.logsf(t)]
    np.testing.assert_allclose(terms(model, data, speed=6e-15), exact, rtol=1e-9, atol=1e-12)


@pytest.mark.slow
def test_values_and_derivatives_agree_with_the_grid():
    t, side = decisions(60, np.random.default_rng(0), 0.7, 1.0, 0.2)
    data = dw.ExitTimes(np.minimum(t, 1.5), side, censored=t > 1.5, delay="delay", lapse=0.03)
    at = {"drift": 0.5, "wall": 1.1, "start": 0.1, "delay": 0.15}
    exact, grid = dw.log_likelihood(between, data), dw.log_likelihood(decision, data)
    with jax.enable_x64():
        slopes = jax.grad(lambda p: exact(**p))(at)
        assert float(exact(**at)) == pytest.approx(float(grid(**at)), abs=2e-3)
        for name, value in at.items():
            change = grid(**at | {name: value + 1e-3}) - grid(**at | {name: value - 1e-3})
            assert float(slopes[name]) == pytest.approx(float(change) / 2e-3, rel=3e-3)


def test_a_regression_gives_each_trial_its_own_drift():
    rng = np.random.default_rng(0)
    (t, side), signal = decisions(2_000, rng, 0.6, 1.0), rng.normal(size=2_000)
    data = dw.ExitTimes(t + 0.25, side, conditions={"signal": signal}, delay="delay")

    def model(base, slope, wall, signal):
        return between(base + slope * signal, wall)

    def exact(base, slope, wall, delay):
        return np.log(decision_rate(t + 0.25 - delay, side, base + slope * signal, wall))

    start = {"base": 0.0, "slope": 1.0, "wall": 2.0, "delay": 0.1}
    assert_is_maximum(dw.fit(model, start, data, {"wall": (0, None)}, progress=False), exact)


def test_a_start_outside_the_walls_is_impossible():
    likelihood = dw.log_likelihood(between, dw.ExitTimes([0.5, 1.0], [0, 1]))
    assert np.isfinite(likelihood(drift=1.0, wall=1.0, start=0.5))
    assert likelihood(drift=1.0, wall=1.0, start=1.5) == -np.inf
