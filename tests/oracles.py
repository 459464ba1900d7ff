"""Answers that owe nothing to driftwell."""

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline


def linear_law(matrix, forcing, diffusion, mean, cov, t):
    """The Gaussian law of dX = (matrix X + forcing(t)) dt + sqrt(2 diffusion) dW."""
    d = len(mean)

    def rates(s, y):
        m, c = y[:d], y[d:].reshape(d, d)
        return np.r_[matrix @ m + forcing(s), (matrix @ c + c @ matrix.T + 2 * diffusion).ravel()]

    y = solve_ivp(rates, (0, t), np.r_[mean, np.ravel(cov)], "LSODA", rtol=1e-11, atol=1e-13).y
    return stats.multivariate_normal(y[:d, -1], y[d:, -1].reshape(d, d))


class Grid:
    """Finite volumes in 1-D, for dp/dt = -(drift(t, x, p) p - pressure(x, p)')'."""

    def __init__(self, low, high, start, drift, pressure, t1, cells=600, periodic=False):
        self.width = (high - low) / cells
        self.x = low + self.width * (np.arange(cells) + 0.5)

        def rates(t, p):
            slope = (np.roll(pressure(self.x, p), -1) - pressure(self.x, p)) / self.width
            flux = drift(t, self.x + self.width / 2, p) * (p + np.roll(p, -1)) / 2 - slope
            flux[-1] *= periodic
            return (np.roll(flux, 1) - flux) / self.width

        band = np.abs(np.subtract.outer(range(cells), range(cells))) % (cells - 1) <= 1
        p0 = start(self.x)
        self.density = solve_ivp(
            rates, (0, t1), p0 / p0.sum() / self.width, "BDF", dense_output=True,
            rtol=1e-7, atol=1e-11, jac_sparsity=band,
        ).sol  # fmt: skip

    def total_variation(self, solution, t):
        gap = solution.density(t, self.x[:, None]) - self.density(t)
        return np.abs(gap).sum() * self.width / 2

    def kl(self, solution, t):
        q = solution.density(t, self.x[:, None])
        p = np.maximum(self.density(t), 1e-12)
        return (q * np.log(np.maximum(q, 1e-300) / p) - q + p).sum() * self.width

    def score(self, t, x):
        return CubicSpline(self.x, np.log(np.maximum(self.density(t), 1e-300)))(x, 1)


def kl_from_draws(solution, t, log_density, n=2000):
    """KL(solution, truth), by an estimator with no term of first order."""
    x = solution.sample(t, n)
    gap = solution.log_density(t, x) - log_density(x)
    return np.mean(np.expm1(-gap) + gap)
