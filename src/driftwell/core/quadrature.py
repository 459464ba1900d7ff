"""Evenly spread points for averages."""

import numpy as np
from scipy import linalg, special

from driftwell.core.arrays import Floats


def uniform_points(rng: np.random.Generator, n: int, dim: int) -> Floats:
    """Scrambled Sobol points in the open unit cube, in pairs mirrored through its centre."""
    from scipy.stats import qmc  # slow to import

    half = qmc.Sobol(dim, rng=rng).random_base2(max(0, (n - 1).bit_length() - 1)) + 2.0**-31
    return np.stack([half, 1 - half], axis=1).reshape(-1, dim)[:n]


def normal_points(rng: np.random.Generator, n: int, dim: int) -> Floats:
    """Standard normal points whose mean and covariance are exact, if n is large enough."""
    z = special.ndtri(uniform_points(rng, n, dim))
    if n < 4 * dim:
        return z
    return linalg.solve_triangular(np.linalg.cholesky(z.T @ z / n), z.T, lower=True).T
