"""Time that is left goes to the worst windows, and measured masses correct all of them."""

from dataclasses import replace

import numpy as np
import pytest
from test_neural_density import T1, true_kl, turning_wells

import driftwell as dw
from driftwell.matching.density import run
from driftwell.matching.density.normalisation import _posterior


@pytest.fixture(scope="module")
def rough():
    return dw.solve(turning_wells(), dw.NeuralDensity(), 0.5, progress=False)


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.slow
def test_too_few_steps_for_a_sweep_go_to_the_worst_window(rough, monkeypatch):
    trained = list(rough.path.trained)
    window = trained[-1].window
    frame = window.frame._replace(means=window.frame.means + 0.05 * (np.arange(6) < 2)[:, None])
    trained[-1] = trained[-1]._replace(window=window._replace(frame=frame))
    error = replace(rough.error, bounds=None, limits=rough.error.limits + 1)
    spoilt = replace(rough, path=replace(rough.path, trained=tuple(trained), error=error))
    monkeypatch.setattr(run.PlannedEffort, "is_worthwhile", False)

    mended = spoilt.refine(1e-2, max_steps=4_000, progress=False)
    assert true_kl(spoilt, T1) > 0.02
    assert true_kl(mended, T1) < min(0.005, 2 * mended.error.figure)
    x = rough.sample(0.1, 5)
    np.testing.assert_allclose(mended.score(0.1, x), rough.score(0.1, x), atol=1e-6)


def test_an_exact_measurement_of_the_mass_is_shared_out_as_in_a_brownian_bridge():
    variances = np.array([1.0, 2.0, 4.0, 5.0])
    errors, left = _posterior(variances, np.array([2]), np.array([1.0]), np.array([1e-12]))
    np.testing.assert_allclose(errors, [0.25, 0.5, 1, 1])
    np.testing.assert_allclose(left, [0.75, 1, 0, 1], atol=1e-9)


def test_a_clear_error_in_the_mass_overrules_small_variances():
    errors, _ = _posterior(np.array([1e-10]), np.array([0]), np.array([0.02]), np.array([1e-6]))
    assert errors[0] == pytest.approx(0.02, rel=0.01)
