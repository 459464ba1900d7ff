"""Exit times against first-passage densities in closed form."""

import jax.numpy as jnp
import numpy as np
import pytest
from likelihoods import POSITIVE, assert_is_maximum, decision, decision_rate, decisions
from scipy import integrate, stats

import driftwell as dw


def value(model, data, **parameters):
    return float(dw.log_likelihood(model, data)(**parameters))


def wald(distance, speed):
    return stats.invgauss(1 / (distance * speed), scale=distance**2)


def test_the_drift_the_walls_and_the_start_are_fitted_from_far_off():
    t, side = decisions(800, np.random.default_rng(0), 0.8, 1.1, -0.3)
    start = {"drift": -3.0, "wall": 4.0, "start": 0.0}
    fit = dw.fit(decision, start, dw.ExitTimes(t, side), {"wall": POSITIVE}, progress=False)
    assert_is_maximum(fit, lambda *p: np.log(decision_rate(t, side, *p)))
    assert fit.aic == pytest.approx(6 - 2 * fit.log_likelihood)


def test_conditions_a_delay_and_lapses():
    rng, strength = np.random.default_rng(0), np.repeat([0.0, 0.5], 300)
    t, side = np.hstack([decisions(300, rng, 3 * each, 0.9) for each in (0, 0.5)])
    t += 0.3
    t[::40] = rng.uniform(0, t.max(), 15)

    def exact(gain, wall, delay, lapse):
        own = decision_rate(t - delay, side, gain * strength, wall)
        return np.log((1 - lapse) * own + lapse / 2 / t.max())

    data = dw.ExitTimes(t, side, conditions={"strength": strength}, delay="delay", lapse="lapse")
    start = {"gain": 1.0, "wall": 1.0, "delay": 0.2, "lapse": 0.05}
    fit = dw.fit(
        lambda gain, wall, strength: decision(gain * strength, wall), start, data, progress=False
    )
    assert_is_maximum(fit, exact)


def test_a_delay_that_starts_past_the_first_exit_is_brought_back():
    t, side = decisions(300, np.random.default_rng(1), 0.8, 1.1)
    data = dw.ExitTimes(t + 0.2, np.where(side, " High", "low"), delay="delay")
    fit = dw.fit(decision, {"drift": 0.5, "wall": 1.0, "delay": 1.0}, data, progress=False)
    assert_is_maximum(fit, lambda v, a, delay: np.log(decision_rate(t + 0.2 - delay, side, v, a)))


def test_censored_trials_count_by_their_survival_beside_a_wall_that_moves():
    def model(wall, pace):
        walls = dw.Box(-np.inf, lambda t: wall - pace * t, "absorbing")
        return dw.FokkerPlanck(lambda t, x: 0.5 + 0 * x, 0.5, dw.PointMass(0.0), 1.0, domain=walls)

    law = wald(2, 1.5)
    t = law.rvs(300, 0)
    data = dw.ExitTimes(np.minimum(t, 1.5), "high", censored=t > 1.5)
    exact = np.where(t > 1.5, law.logsf(1.5), law.logpdf(t)).sum()
    assert value(model, data, wall=2, pace=1) == pytest.approx(exact, abs=0.02)


def test_killing_counts_where_the_way_out_is_not_known():
    def model(rate):
        walls = dw.Box(-np.inf, 2, "absorbing")
        return dw.FokkerPlanck(
            lambda t, x: 1.5 + 0 * x, 0.5, dw.PointMass(0.0), 1.0, None, walls, killing=rate
        )

    law, t = wald(2, 1.5), np.linspace(0.1, 4, 50)
    exact = np.log(law.pdf(t) + 0.3 * law.sf(t)) - 0.3 * t
    assert value(model, dw.ExitTimes(t), rate=0.3) == pytest.approx(exact.sum(), abs=0.02)


def test_a_pulse_far_shorter_than_a_step_is_felt():
    def model(kick):
        def drift(t, x):
            return 1 + kick * 1e3 * (t > 0.0095) * (t < 0.0105) + 0 * x

        return dw.FokkerPlanck(drift, 0.5, dw.PointMass(0.0), 1.0, None, dw.Box(-3, 2, "absorbing"))

    t = np.linspace(0.4, 3, 30)
    exact = np.log(decision_rate(t, 1, 1.0, 2.5, 0.53)).sum()
    assert value(model, dw.ExitTimes(t, 1), kick=0.03) == pytest.approx(exact, abs=0.02)


def test_a_race_in_two_dimensions():
    def model(speeds):
        walls = dw.Box(-np.inf, 1.2, "absorbing")
        return dw.FokkerPlanck(
            lambda t, x: jnp.asarray(speeds), 0.5, dw.PointMass([0, 0]), 1.0, None, walls
        )

    laws, t = (wald(1.2, 1.5), wald(1.2, 0.8)), np.linspace(0.2, 2, 40)
    exact = sum((laws[k].logpdf(t) + laws[1 - k].logsf(t)).sum() for k in range(2))
    data = dw.ExitTimes(np.r_[t, t], np.repeat([1, 3], 40))
    assert value(model, data, speeds=np.array([1.5, 0.8])) == pytest.approx(exact, abs=0.03)


def test_a_start_that_is_spread_between_parameters():
    def model(spread):
        walls = dw.Box(-1, 1, "absorbing")
        return dw.FokkerPlanck(
            lambda t, x: 0.7 + 0 * x, 0.5, dw.Uniform(-spread, spread), 1.0, None, walls
        )

    t = np.linspace(0.03, 3, 40)
    rates = integrate.quad_vec(lambda z: decision_rate(t, 0, 0.7, 1.0, z), -0.4, 0.4)[0] / 0.8
    assert value(model, dw.ExitTimes(t, 0), spread=0.4) == pytest.approx(
        np.log(rates).sum(), abs=0.01
    )


def test_each_trial_may_have_its_own_condition():
    rng = np.random.default_rng(0)
    (t, side), drift = decisions(12, rng, 0.5, 1.0), rng.normal(size=12)
    data = dw.ExitTimes(t, side, conditions={"drift": drift, "unused": np.arange(12)})
    exact = np.log(decision_rate(t, side, drift, 1.0)).sum()
    assert value(decision, data, wall=1.0) == pytest.approx(exact, abs=1e-3)


@pytest.mark.slow
def test_a_mean_field_pulls_on_the_exits_of_an_equation_that_changes():
    def model(pull):
        def drift(t, x):
            return 0.5 + t + 0 * x

        def interaction(t, x, y):
            return pull + 0 * y

        walls = dw.Box(-1, 1, "absorbing")
        return dw.FokkerPlanck(drift, 0.5, dw.Gaussian(0, 0.02), 2.0, interaction, walls)

    def plain(pull):
        walls = dw.Box(-1, 1, "absorbing")
        return dw.FokkerPlanck(
            lambda t, x: 0.5 + t + pull, 0.5, dw.Gaussian(0, 0.02), 2.0, None, walls
        )

    data = dw.ExitTimes(np.linspace(0.2, 1.5, 20), np.arange(20) % 2)
    assert value(model, data, pull=0.7) == pytest.approx(value(plain, data, pull=0.7), abs=2e-3)


@pytest.mark.slow
def test_more_jumps_than_can_be_found_must_be_stated():
    def model(gain, breakpoints=None):
        def drift(t, x):
            return gain * (jnp.floor(100 * t) % 2)

        walls = dw.Box(-1, 1, "absorbing")
        return dw.FokkerPlanck(
            drift, 0.5, dw.PointMass(0.0), 3.0, None, walls, breakpoints=breakpoints
        )

    t = np.linspace(0.5, 2.5, 10)
    with pytest.raises(ValueError, match="List the times at which the equation jumps"):
        value(model, dw.ExitTimes(t), gain=1.0)
    stated = value(
        lambda gain: model(gain, np.arange(1, 300) / 100), dw.ExitTimes(t, censored=True), gain=1.0
    )
    # On average the paths lag behind a steady drift by a quarter of a step.
    steady = value(decision, dw.ExitTimes(t, censored=True), drift=0.5, wall=1.0, start=-0.0025)
    assert stated == pytest.approx(steady, abs=0.003)


def test_a_trial_that_is_censored_before_the_delay_tells_nothing():
    def model(rate):
        return dw.FokkerPlanck(lambda t, x: 0.0, 0.5, dw.PointMass(0.0), 1.0, killing=rate)

    t = np.r_[np.linspace(1.6, 4, 10), np.full(200, 0.5)]
    data = dw.ExitTimes(t, censored=t < 1, delay=1.0)
    exact = (np.log(0.7) - 0.7 * (t[:10] - 1)).sum()
    assert value(model, data, rate=0.7) == pytest.approx(exact, abs=1e-3)
    assert value(model, data, rate=-0.1) == -np.inf


def test_an_exit_too_early_for_any_wall_is_put_down_to_killing():
    def model(rate):
        walls = dw.Box(-np.inf, 1, "absorbing")
        return dw.FokkerPlanck(
            lambda t, x: 1.0, 0.5, dw.PointMass(0.0), 1.0, None, walls, killing=rate
        )

    law, t = wald(1, 1), np.array([1e-3, 5e-3, 0.3, 1, 3])
    exact = np.log(law.pdf(t) + 0.1 * law.sf(t)) - 0.1 * t
    assert value(model, dw.ExitTimes(t), rate=0.1) == pytest.approx(exact.sum(), abs=0.02)


def test_a_wall_that_a_condition_removes_needs_a_word():
    def model(drift, is_walled):
        walls = dw.Box(jnp.where(is_walled, -0.3, -np.inf), 1.0, "absorbing")
        return dw.FokkerPlanck(lambda t, x: drift, 0.5, dw.PointMass(0.0), 1.0, domain=walls)

    with pytest.raises(ValueError, match="as text, or as True and False"):
        value(model, dw.ExitTimes([1.0, 1.0], 1, conditions={"is_walled": [0, 1]}), drift=1.0)
    data = dw.ExitTimes([1.0, 1.0], 1, conditions={"is_walled": [False, True]})
    exact = wald(1, 1).logpdf(1) + np.log(decision_rate(1.0, 1, 1.0, 0.65, -0.35)[0])
    assert value(model, data, drift=1.0) == pytest.approx(exact)
