"""Tilted double wells along turned axes, whose law is a product of fine one-dimensional grids."""

import numpy as np
from scipy import stats

import driftwell as dw
from driftwell.gallery.references import FiniteVolumeLaw

T1, START_SD, REACH = 1.0, 0.6, 4.0


class Wells:
    t1, start_sd, diffusion, step = T1, START_SD, 1.0, 0.01

    def __init__(self, dim, seed=0):
        rng = np.random.default_rng(seed)
        self.dim, self.axes = dim, np.linalg.qr(rng.standard_normal((dim, dim)))[0]
        self.depths, self.tilts = rng.uniform(0.8, 2.2, dim), rng.uniform(-0.4, 0.4, dim)

    def drift(self, t, x):
        y = x @ self.axes
        return (self.depths * y - y**3 + self.tilts) @ self.axes.T

    def problem(self):
        return dw.FokkerPlanck(self.drift, 1.0, dw.Gaussian(np.zeros(self.dim), START_SD**2), T1)

    def error(self, density, n=4_000):
        """The total variation distance from the true law at the last time."""
        start, rng = stats.norm(0, START_SD).pdf, np.random.default_rng(1)
        grids = [
            FiniteVolumeLaw(
                -5, 5, start, lambda t, y, p, a=a, b=b: a * y - y**3 + b, lambda y, p: p, T1, 1_500
            )
            for a, b in zip(self.depths, self.tilts, strict=True)
        ]
        y = np.array([rng.permutation(grid.sample(T1, n)) for grid in grids])
        true = np.exp(sum(grid.log_density(T1, part) for grid, part in zip(grids, y, strict=True)))
        return np.maximum(0, 1 - density(y[:, :, 0].T @ self.axes.T) / true).mean()
