import numpy as np
import pytest
from scipy import stats

import driftwell as dw

P, Q = stats.norm(0, 1), stats.norm(0.5, 1)
X, Y = (law.ppf((np.arange(n) + 0.5) / n) for law, n in ((P, 1500), (Q, 1101)))


def test_divergences_between_shifted_normals():
    arguments = P.logpdf, Q.logpdf, X, Y
    assert dw.metrics.symmetric_kl(*arguments) == pytest.approx(0.25, rel=2e-3)
    assert dw.metrics.symmetric_f_divergence(*arguments) == pytest.approx(0.25 + 1 / 64, rel=2e-3)


def test_energy_distance():
    expected = 2 * stats.foldnorm(0.5 / 2**0.5, scale=2**0.5).mean() - 4 / np.pi**0.5
    assert dw.metrics.energy_distance(X, Y) == pytest.approx(expected, abs=2e-3)


def test_mmd():
    assert dw.metrics.mmd(X, Y, 1.0) == pytest.approx(2 / 3**0.5 * -np.expm1(-1 / 24), abs=1e-3)
    assert dw.metrics.mmd(1e6 * X, 1e6 * Y) == pytest.approx(dw.metrics.mmd(X, Y))


def test_sliced_wasserstein():
    assert dw.metrics.sliced_wasserstein(X, Y) == pytest.approx(0.5, abs=2e-3)
    x = np.random.default_rng(0).normal(size=(29, 4))
    assert dw.metrics.sliced_wasserstein(x, x + 1, 4000) == pytest.approx(1, rel=0.03)


def test_unlike_samples_are_refused():
    with pytest.raises(ValueError, match="share a dimension"):
        dw.metrics.mmd(np.zeros((5, 2)), np.zeros((5, 3)))
