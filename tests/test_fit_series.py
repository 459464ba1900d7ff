"""Time series against transition densities in closed form."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from likelihoods import POSITIVE, assert_is_maximum, square_root, square_root_path, square_root_step
from scipy import linalg, signal, stats

import driftwell as dw


def fitted(model, start, data, positive=()):
    return dw.fit(model, start, data, dict.fromkeys(positive, POSITIVE), progress=False)


def value(model, data, **parameters):
    return float(dw.log_likelihood(model, data)(**parameters))


@pytest.mark.parametrize(
    ("truth", "unit"), [((1.5, 0.05, 0.25), 1), ((1.5, 0.05, 0.25), 1e8), ((1.0, 0.04, 0.5), 1)]
)
def test_a_sparse_square_root_process_in_any_units_and_with_a_pole(truth, unit):
    rng = np.random.default_rng(0)
    gaps, units = rng.choice([0.25, 0.5, 1.0], 300), np.array([1, unit, unit**0.5])
    t, x = square_root_path(truth * units, gaps, rng)
    start = dict(zip(("speed", "level", "vol"), [0.3, 0.2, 0.1] * units, strict=True))
    fit = fitted(square_root, start, dw.TimeSeries(t, x), start)
    assert_is_maximum(fit, lambda *p: square_root_step(*p, x[:-1], gaps).logpdf(x[1:]))
    assert "grid" in fit.method


def test_a_linear_model_with_inertia_and_an_array_of_parameters_is_exact():
    def step(spring, friction, noise):
        a = np.array([[0, 1], [-spring, -friction]])
        both = linalg.expm(0.7 * np.block([[-a, np.diag([0, noise**2])], [0 * a, a.T]]))
        return both[2:, 2:].T, both[2:, 2:].T @ both[:2, 2:]

    def exact(*parameters):
        flow, cov = step(*parameters)
        return stats.multivariate_normal(cov=(cov + cov.T) / 2).logpdf(x[1:] - x[:-1] @ flow.T)

    def model(forces, noise):
        drift = lambda t, x: jnp.array([x[1], -forces @ x])  # noqa: E731
        return dw.FokkerPlanck.from_sde(drift, [0, noise], dw.PointMass([0, 0]), 1.0)

    rng, (flow, cov), x = np.random.default_rng(0), step(2, 0.5, 0.8), np.zeros((300, 2))
    for k in range(1, 300):
        x[k] = rng.multivariate_normal(flow @ x[k - 1], cov)
    data = dw.TimeSeries(0.7 * np.arange(300), x)
    fit = fitted(model, {"forces": np.ones(2), "noise": 2.0}, data, ["noise"])
    assert_is_maximum(fit, exact, 0.01)
    assert fit.labels == ["forces[0]", "forces[1]", "noise"]
    assert fit.parameters["forces"].shape == fit.standard_errors["forces"].shape == (2,)


def test_paths_in_one_shuffled_table_carry_their_conditions():
    def model(rate, effect, dose, strain):
        level = effect * dose if strain == "wild" else 0.0
        return dw.FokkerPlanck(lambda t, x: rate * (level - x), 0.5, dw.PointMass(0.0), 1.0)

    rng = np.random.default_rng(0)
    t, x = np.cumsum(rng.uniform(0.2, 2, (6, 8)), 1), rng.normal(size=(6, 8))
    conditions = {"dose": np.arange(6.0), "strain": ["wild", "wild", "other"] * 2}
    level, kept = 0.4 * np.array([[0, 1, 0, 3, 4, 0]]).T, np.exp(-1.3 * np.diff(t))
    law = stats.norm(level + (x[:, :-1] - level) * kept, np.sqrt((1 - kept**2) / 2.6))
    table = pd.DataFrame({"t": t.ravel(), "x": x.ravel(), "id": np.repeat(list("abcdef"), 8)})
    table = table.assign(**{k: np.repeat(v, 8) for k, v in conditions.items()})
    table = table.sample(frac=1, random_state=0)
    for data in (
        dw.TimeSeries(list(t), list(x), conditions=conditions),
        dw.TimeSeries(table.t, table[["x"]], paths=table.id, conditions=table[list(conditions)]),
    ):
        found = value(model, data, rate=1.3, effect=0.4)
        assert found == pytest.approx(law.logpdf(x[:, 1:]).sum(), rel=1e-6)


def test_a_missed_observation_lengthens_the_gap():
    data = dw.TimeSeries([0, 1, 2.5, 3], [1.0, np.nan, 0.8, 1.4])
    law = square_root_step(1, 1, 0.5, np.array([1, 0.8]), np.array([2.5, 0.5]))
    found = value(square_root, data, speed=1, level=1, vol=0.5)
    assert found == pytest.approx(law.logpdf([0.8, 1.4]).sum(), abs=0.01)


@pytest.mark.parametrize("dim", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("domain", "sign"),
    [(dw.Box(0, 1), 1), (dw.Box(0, 1, "absorbing"), -1), (dw.Periodic(0, 1), 0)],
)
def test_walls_and_circles_add_their_images(dim, domain, sign):
    rng, gap = np.random.default_rng(0), 0.01
    x = 0.5 + np.cumsum(rng.normal(0, gap**0.5, (150, dim)), 0)
    x = abs((x + 1) % 2 - 1) if sign else x % 1
    shifts = (2 if sign else 1) * np.arange(-2, 3)[:, None, None]
    images = stats.norm(shifts, gap**0.5).pdf
    exact = np.log((images(x[1:] - x[:-1]) + sign * images(x[1:] + x[:-1])).sum(0)).sum()

    def model(noise):
        start = dw.PointMass(np.full(dim, 0.5))
        return dw.FokkerPlanck.from_sde(lambda t, x: 0 * x, noise, start, 1.0, domain=domain)

    function = dw.log_likelihood(model, dw.TimeSeries(gap * np.arange(150), x), near={"noise": 1.0})
    assert float(function(1.0)) == pytest.approx(exact, abs=0.01 if dim == 1 else 0.2)


@pytest.mark.slow
def test_bridges_fit_correlated_growth_with_a_forcing_in_four_dimensions():
    mixing, t = np.linalg.cholesky(0.5 + 0.5 * np.eye(4)), np.arange(41) / 4

    def law(swing, vol):
        means = swing * np.diff(np.sin(t))[:, None] - vol**2 / 8
        return means, stats.multivariate_normal(cov=vol**2 / 4 * mixing @ mixing.T)

    def model(swing, vol):
        drift, noise = (
            (lambda t, x: swing * jnp.cos(t) * x),
            (lambda t, x: vol * x[:, None] * mixing),
        )
        return dw.FokkerPlanck.from_sde(drift, noise, dw.PointMass(np.ones(4)), 1.0)

    def exact(*parameters):
        means, noise = law(*parameters)
        return noise.logpdf(np.diff(logs, axis=0) - means) - logs[1:].sum(1)

    means, noise = law(0.5, 0.2)
    logs = np.cumsum(np.r_[np.zeros((1, 4)), means + noise.rvs(40, 0)], 0)
    fit = fitted(model, {"swing": 0.2, "vol": 0.3}, dw.TimeSeries(t, np.exp(logs)), ["vol"])
    assert_is_maximum(fit, exact, 0.1)
    assert "bridges" in fit.method


def test_a_crash_far_beyond_the_grids_noise_keeps_its_likelihood_and_is_named():
    def model(vol):
        return dw.FokkerPlanck.from_sde(
            lambda t, x: 0 * x, lambda t, x: vol * x, dw.PointMass(1.0), 1.0
        )

    returns = np.random.default_rng(0).normal(0, 0.01, 300)
    returns[100] = -0.15
    x = np.exp(np.r_[0, np.cumsum(returns)])
    with pytest.warns(dw.AccuracyWarning, match="at t = 101 nearly impossible"):
        fit = fitted(model, {"vol": 0.1}, dw.TimeSeries(np.arange(301), x), ["vol"])
    assert_is_maximum(
        fit, lambda v: stats.norm(-(v**2) / 2, v).logpdf(returns) - np.log(x[1:]), 0.1
    )
    assert len(fit.outliers) == 1


def brownian(drift, noise, **options):
    forcing = drift if callable(drift) else lambda t, x: drift
    return dw.FokkerPlanck.from_sde(forcing, noise, dw.PointMass(0.0), 1.0, **options)


@pytest.mark.parametrize("breakpoints", [None, [0.3, 0.31]])
def test_a_daily_dose_between_observations_is_felt_at_each_subjects_own_hour(breakpoints):
    def model(rate, hour):
        def drift(t, x):
            return 100.0 * ((t - hour) % 1 < 0.01) - rate * x

        return brownian(drift, 0.3, breakpoints=breakpoints)

    t, hours, rng = np.arange(21.0), np.array([0.3, 0.75]), np.random.default_rng(0)
    x = rng.normal(1, 0.3, (2, 21))
    doses = 100 / 0.8 * np.exp(-0.8 * (1 - hours)) * np.expm1(0.008)
    spread = 0.3 * np.sqrt(-np.expm1(-1.6) / 1.6)
    exact = stats.norm(np.exp(-0.8) * x[:, :-1] + doses[:, None], spread).logpdf(x[:, 1:]).sum()
    data = dw.TimeSeries([t, t], list(x), conditions={"hour": hours})
    assert float(dw.log_likelihood(model, data)(0.8)) == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(
    "steps", [[1, 1.1, -1.2, 1.1, -0.9], np.random.default_rng(0).choice([-1.0, 1.0], 500)]
)
def test_standard_errors_hold_where_the_scores_nearly_repeat_each_other(steps):
    data = dw.TimeSeries(np.arange(len(steps) + 1), np.r_[0, np.cumsum(steps)])
    fit = fitted(brownian, {"drift": 0.0, "noise": 2.0}, data, ["noise"])
    assert_is_maximum(fit, lambda drift, noise: stats.norm(drift, noise).logpdf(steps))


def test_a_level_is_found_from_a_million_widths_away():
    x = 1e6 + signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=200))

    def model(rate, level, noise):
        return brownian(lambda t, x: rate * (level - x), noise)

    def exact(rate, level, noise):
        spread = noise * np.sqrt(-np.expm1(-2 * rate) / 2 / rate)
        return stats.norm(level + np.exp(-rate) * (x[:-1] - level), spread).logpdf(x[1:])

    start, data = {"rate": 1.0, "level": 0.0, "noise": 1.0}, dw.TimeSeries(np.arange(200), x)
    assert_is_maximum(fitted(model, start, data, ["rate", "noise"]), exact)


def test_a_faulty_condition_matters_only_to_a_model_that_takes_it():
    conditions = {
        "drift": [1, 2, 2, 1],
        "note": ["a", None, "b", "c"],
        "day": np.arange(4).astype("datetime64[D]"),
    }
    data = dw.TimeSeries([0, 1, 2, 3], [0, np.nan, 1, 2], conditions=conditions)
    exact = stats.norm(0, [2**0.5, 1]).logpdf(1).sum()
    found = dw.log_likelihood(lambda noise: brownian(0.0, noise), data)(1.0)
    assert float(found) == pytest.approx(exact)
    for model, message in [
        (lambda noise, drift: brownian(drift, noise), "changes at t = 1, where the observation"),
        (lambda noise, note: brownian(0.0, noise), "'note' must have no gaps"),
        (lambda noise, day: brownian(0.0, noise), "not dates"),
    ]:
        with pytest.raises(ValueError, match=message):
            dw.log_likelihood(model, data)(noise=1.0)
