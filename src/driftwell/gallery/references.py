"""Computes reference laws without any flow: by closed forms, or finite volumes in 1-D."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, stats
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from driftwell.core.arrays import Floats, Scalar
from driftwell.distributions.base import Distribution

# A grid's density is rounding noise below this.
LEAST_DENSITY = 1e-12


@dataclass(frozen=True)
class ClosedForm:
    """Wraps a function that maps a time to one of driftwell's distributions or of SciPy's."""

    law: Callable[[float], Any]

    def log_density(self, t: float, x: Floats) -> Floats:
        law = self.law(t)
        if isinstance(law, Distribution):
            return law.log_density_and_score(x)[0]
        return np.ravel(law.logpdf(x))

    def sample(self, t: float, n: int) -> Floats:
        law, rng = self.law(t), np.random.default_rng(0)
        if isinstance(law, Distribution):
            return law.draw(rng, n)
        return law.rvs(size=n, random_state=rng).reshape(n, -1)


def linear_law(
    matrix: Floats,
    forcing: Callable[[float], Any],
    diffusion: Floats,
    mean: Any,
    cov: Any,
    t: float,
    cohesion: Callable[[float], Scalar] = lambda t: 0.0,
) -> Any:
    """Solves dX = (matrix X + forcing - cohesion (X - E[X])) dt + sqrt(2 diffusion) dW up to t."""
    d = len(mean)

    def rates(s: float, y: Floats) -> Floats:
        change = (matrix - cohesion(s) * np.eye(d)) @ y[d:].reshape(d, d) + diffusion
        return np.r_[matrix @ y[:d] + forcing(s), (change + change.T).ravel()]

    y = solve_ivp(rates, (0, t), np.r_[mean, np.ravel(cov)], "DOP853", rtol=1e-11, atol=1e-13).y
    return stats.multivariate_normal(y[:d, -1], y[d:, -1].reshape(d, d))


class FiniteVolumeLaw:
    """Solves dp/dt = -(drift(t, x, p) p - pressure(x, p)')' on an interval, by finite volumes."""

    def __init__(
        self,
        low: float,
        high: float,
        start: Callable[[Floats], Any],
        drift: Callable[[float, Floats, Floats], Any],
        pressure: Callable[[Floats, Floats], Any],
        t1: float,
        cells: int = 600,
        periodic: bool = False,
    ) -> None:
        self.width = (high - low) / cells
        self.x = low + self.width * (np.arange(cells) + 0.5)

        def rates(t: float, p: Floats) -> Floats:
            slope = (np.roll(pressure(self.x, p), -1) - pressure(self.x, p)) / self.width
            flux = drift(t, self.x + self.width / 2, p) * (p + np.roll(p, -1)) / 2 - slope
            flux[-1] *= periodic
            return (np.roll(flux, 1) - flux) / self.width

        band = sum(sparse.eye_array(cells, k=k) for k in (1 - cells, -1, 0, 1, cells - 1))
        p0 = start(self.x)
        self.density = solve_ivp(
            rates, (0, t1), p0 / p0.sum() / self.width, "BDF", dense_output=True,
            rtol=1e-7, atol=1e-11, jac_sparsity=band,
        ).sol  # fmt: skip

    def log_density(self, t: float, x: Floats) -> Floats:
        return np.log(np.maximum(CubicSpline(self.x, self.density(t))(x[:, 0]), LEAST_DENSITY))

    def sample(self, t: float, n: int) -> Floats:
        below = np.cumsum(np.maximum(self.density(t), 0)) * self.width
        levels = np.random.default_rng(0).random((n, 1))
        return np.interp(levels, below, self.x + self.width / 2)


Reference = ClosedForm | FiniteVolumeLaw


def kl_from_draws(
    solution: Any, t: float, log_density: Callable[[Floats], Floats], n: int = 2000
) -> float:
    """Estimates KL(solution, truth), by an estimator with no term of first order."""
    x = solution.sample(t, n)
    gap = solution.log_density(t, x) - log_density(x)
    return float(np.mean(np.expm1(-gap) + gap))
