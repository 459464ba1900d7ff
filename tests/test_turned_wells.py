"""Double wells along turned axes, whose law is a product of one-dimensional finite volumes."""

import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw
from driftwell.gallery.references import kl_from_draws

T1, START = 0.8, stats.norm(0, 0.6)


@pytest.mark.slow
def test_the_true_error_is_small_and_under_the_bound():
    rng, dim = np.random.default_rng(4), 4
    axes = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
    depths, tilts = rng.uniform(1, 2, dim), rng.uniform(-0.4, 0.4, dim)

    def drift(t, x):
        y = x @ axes
        return (depths * y - y**3 + tilts) @ axes.T

    def factor(depth, tilt):
        return FiniteVolumeLaw(
            -5, 5, START.pdf, lambda t, y, p: depth * y - y**3 + tilt, lambda y, p: p, T1, 1_000
        )

    def true_kl(t):
        def log_density(x):
            columns = (x @ axes).T[:, :, None]
            return sum(law.log_density(t, y) for law, y in zip(factors, columns, strict=True))

        return kl_from_draws(solution, t, log_density)

    problem = dw.FokkerPlanck(drift, 1.0, dw.Gaussian(np.zeros(dim), START.var()), T1)
    solution = dw.solve(problem, dw.NeuralODE(), tol=4e-3, progress=False)
    factors = list(map(factor, depths, tilts, strict=True))
    worst = max(true_kl(t) for t in (0.1, 0.4, T1))
    assert solution.status == "converged"
    assert solution.error.estimate / 30 < worst <= solution.error.kl_bound <= 4e-3
    assert worst <= 1e-4
