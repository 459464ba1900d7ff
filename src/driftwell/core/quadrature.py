"""Evenly spread points for averages."""

from collections.abc import Callable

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


def thinned(draw: Callable[[int], Floats], rng: np.random.Generator, n: int, dim: int) -> Floats:
    """Stratifies any law: cuts many draws into n equal cells by medians, and keeps one of each."""
    if n & (n - 1):
        return draw(n)
    cells = draw(n * int(np.clip(2**18 // (n * dim), 1, 64)))[None]
    for level in range(n.bit_length() - 1):
        order = np.argpartition(cells[:, :, level % dim], cells.shape[1] // 2, axis=1)
        cells = np.take_along_axis(cells, order[:, :, None], 1).reshape(2 * len(cells), -1, dim)
    return rng.permutation(cells[np.arange(n), rng.integers(cells.shape[1], size=n)])
