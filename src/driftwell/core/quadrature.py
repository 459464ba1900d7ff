"""Evenly spread points for averages."""

import numpy as np
from scipy import linalg, special

from driftwell.core.arrays import Floats


def uniform_points(rng: np.random.Generator, n: int, dim: int) -> Floats:
    """Scrambled Sobol points in the open unit cube."""
    from scipy.stats import qmc  # slow to import

    return qmc.Sobol(dim, rng=rng).random_base2((n - 1).bit_length())[:n] + 2.0**-31


def normal_points(rng: np.random.Generator, n: int, dim: int) -> Floats:
    """Standard normal points whose mean and covariance are exact, if n is large enough."""
    half = special.ndtri(uniform_points(rng, -(-n // 2), dim))
    z = np.r_[half, -half][:n]
    if n < 4 * dim:
        return z
    return linalg.solve_triangular(np.linalg.cholesky(z.T @ z / n), z.T, lower=True).T
