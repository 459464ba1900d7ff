"""What a fit says of itself, and the input that it refuses."""

import numpy as np
import pandas as pd
import pytest
from likelihoods import POSITIVE, decision, decisions, square_root, square_root_path

import driftwell as dw

TRIALS = dw.ExitTimes(*decisions(300, np.random.default_rng(0), 0.8, 1.1))
FIRST = {"drift": 0.5, "wall": 1.0}


def reverting(rate, noise, level=0.0):
    return dw.FokkerPlanck.from_sde(lambda t, x: rate * (level - x), noise, dw.PointMass(0.0), 1.0)


def warned(words, *arguments, **options):
    with pytest.warns(dw.AccuracyWarning, match=words) as caught:
        fit = dw.fit(*arguments, progress=False, **options)
    assert len(caught) == 1
    assert fit.remarks[0] in fit.summary()
    return fit


def test_parameters_that_only_act_together_are_named_and_the_rest_keep_their_errors():
    def model(a, b, wall, idle):
        return decision(a * b, wall)

    whole = dw.fit(decision, FIRST, TRIALS, progress=False)
    fit = warned(
        "do not determine a, b and idle", model, {"a": 1, "b": 2, "wall": 1, "idle": 0}, TRIALS
    )
    assert (fit.status, fit.undetermined) == ("undetermined", ["a", "b", "idle"])
    assert fit.standard_errors["a"] == np.inf
    assert fit.standard_errors["wall"] == pytest.approx(whole.standard_errors["wall"], rel=0.02)
    assert fit.log_likelihood == pytest.approx(whole.log_likelihood, abs=0.01)


def test_a_rate_that_is_too_fast_for_the_gaps_is_named():
    x = np.random.default_rng(0).standard_normal(300)
    data = dw.TimeSeries(np.arange(299), x[1:] - 0.2 * x[:-1])
    start = {"rate": 1.0, "noise": 1.0, "level": 1.0}
    fit = warned("rate and noise", reverting, start, data, {"rate": POSITIVE, "noise": POSITIVE})
    assert fit.standard_errors["level"] == pytest.approx(data.rows.x.std() / 298**0.5, rel=0.02)


def test_a_parameter_on_its_bound_is_named_and_the_rest_are_best_beside_it():
    fit = warned("drift ends on a bound", decision, FIRST, TRIALS, {"drift": (None, 0.6)})
    rest = dw.fit(lambda wall: decision(0.6, wall), {"wall": 1.0}, TRIALS, progress=False)
    assert (fit.status, fit.on_bound, fit.parameters["drift"]) == ("on_bound", ["drift"], 0.6)
    assert np.isnan(fit.standard_errors["drift"])
    assert fit.parameters["wall"] == pytest.approx(rest.parameters["wall"], rel=1e-3)


def test_a_wall_stops_at_the_outermost_observation():
    def model(wall, diffusion):
        return dw.FokkerPlanck(
            lambda t, x: 0 * x, diffusion, dw.PointMass(1.0), 1.0, None, dw.Box(0, wall)
        )

    x = abs((np.cumsum(np.random.default_rng(0).normal(0, 0.3, 200)) + 1) % 4 - 2)
    fit = warned(
        "becomes impossible", model, {"wall": 3, "diffusion": 0.1}, dw.TimeSeries(np.arange(200), x)
    )
    assert fit.parameters["wall"] == pytest.approx(x.max(), abs=1e-3)


def test_a_search_that_is_cut_short_says_so():
    fit = warned("cut short", decision, FIRST, TRIALS, max_time=1e-6)
    assert (fit.status, fit.parameters) == ("time_limit", pytest.approx(FIRST, abs=0.5))


def test_independent_data_sets_add_up_and_the_model_is_traced_once():
    calls = []

    def model(drift, wall):
        calls.append(drift)
        return decision(drift, wall)

    once, twice = (dw.fit(model, FIRST, [TRIALS] * k, progress=False) for k in (1, 2))
    assert twice.log_likelihood == pytest.approx(2 * once.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(2 * twice.covariance, once.covariance, rtol=0.03)
    # Each data set has one trace, and one call that checks the starting values.
    assert len(calls) == 6


SERIES = dw.TimeSeries([0, 1, 2], [1.0, -0.5, 1.0])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dw.TimeSeries([0, 2, 1], [1, 2, 3]), "label them in paths="),
        (lambda: dw.TimeSeries([0, 1, 1], [1, 2, 3]), "found 1 twice"),
        (lambda: dw.TimeSeries([0, 1], [1, 2, 3]), "a row for each of 2 times"),
        (lambda: dw.TimeSeries([0, 1], [[1, np.nan], [1, 2]]), "some NaN"),
        (lambda: dw.TimeSeries([0], [1]), "at least two"),
        (lambda: dw.TimeSeries([0, 1], ["a", "b"]), "real numbers"),
        (lambda: dw.TimeSeries(pd.date_range("2020", periods=2), [1, 2]), "not dates"),
        (lambda: dw.Snapshots([1, 2], [np.ones(3)]), "each of 2 times"),
        (lambda: dw.Snapshots([-1], [np.ones(3)]), "not be negative"),
        (lambda: dw.ExitTimes([1, 0], [0, 1]), "positive, found 0 in row 1"),
        (lambda: dw.ExitTimes([1, 2], [-1, 1]), "only -1 and 1"),
        (lambda: dw.ExitTimes([1, 2], ["left", "high"]), "found 'left'"),
        (lambda: dw.ExitTimes([1, 2], [0, np.nan]), "found nan"),
        (lambda: dw.ExitTimes([1, 2], 0, conditions={"c": [1]}), "each of 2 trials"),
        (lambda: dw.ExitTimes([1, 2], 0, lapse=1.5), "lapse must"),
        (lambda: dw.fit(decision, FIRST, np.ones(3)), "data must be a dw.TimeSeries"),
        (lambda: dw.fit(decision(1, 1), FIRST, TRIALS), "model must be a function"),
        (lambda: dw.fit(decision, [1, 1], TRIALS), "start must be a dict"),
        (lambda: dw.fit(decision, {"drift": 1}, TRIALS), "wall"),
        (lambda: dw.fit(decision, FIRST | {"typo": 1}, TRIALS), "no argument 'typo'"),
        (lambda: dw.fit(decision, FIRST, TRIALS, {"typo": (0, 1)}), "bounds names 'typo'"),
        (lambda: dw.fit(decision, FIRST, TRIALS, {"wall": (2, 3)}), "start of wall must lie"),
        (lambda: dw.fit(decision, FIRST | {"start": 2}, TRIALS), "must lie in the domain"),
        (lambda: dw.fit(decision, FIRST, dw.ExitTimes([1], [2])), "coordinate 1 does not absorb"),
        (lambda: dw.fit(decision, FIRST, dw.ExitTimes([1], 0, delay="lag")), "'lag'"),
        (
            lambda: dw.fit(decision, FIRST, dw.ExitTimes([1, 3], 0, delay=2)),
            "exit at t = 1 through",
        ),
        (lambda: dw.fit(decision, FIRST, dw.Snapshots([1], [np.ones((3, 2))])), "1 coordinate"),
        (
            lambda: dw.fit(square_root, {"speed": 1, "level": 1, "vol": 1}, SERIES),
            "1 to -0.5 at t = 1",
        ),
        (lambda: dw.fit(lambda a: reverting(np.exp(a), 1), {"a": 1}, SERIES), "jax.numpy"),
        (lambda: dw.fit(lambda a: None, {"a": 1}, SERIES), "must return an equation"),
        (
            lambda: dw.fit(lambda a: dw.PorousMedium(2, dw.Gaussian(a, 1), 1), {"a": 1}, SERIES),
            "SDE",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def square_root_study(rng):
    truth = {"speed": 1.5, "level": 0.05, "vol": 0.25}
    path = square_root_path(list(truth.values()), rng.choice([0.25, 0.5, 1.0], 500), rng)
    return square_root, truth, dw.TimeSeries(*path)


def decision_study(rng):
    truth = {"drift": 0.8, "wall": 1.1, "start": -0.2}
    return decision, truth, dw.ExitTimes(*decisions(300, rng, *truth.values()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*nearly impossible")
@pytest.mark.parametrize("study", [square_root_study, decision_study])
def test_95_percent_intervals_cover_the_truth(study):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        model, truth, data = study(rng)
        start = {name: 0.7 * value for name, value in truth.items()}
        bounds = {name: POSITIVE for name, value in truth.items() if value > 0}
        fit = dw.fit(model, start, data, bounds, progress=False)
        covered.append(
            [abs(value - truth[name]) < 1.96 * error for name, value, error in fit.rows()]
        )
    np.testing.assert_allclose(np.mean(covered, 0), 0.95, atol=0.04)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)
