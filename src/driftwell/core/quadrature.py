"""Makes evenly spread points, whose averages are more accurate than those of random draws."""

from collections.abc import Callable

import numpy as np

from driftwell.core.arrays import Floats, Rng

# Thinning takes up to this many draws for each point that it keeps, and this many numbers in all.
MOST_DRAWS_PER_POINT, MOST_NUMBERS = 64, 2**18


def uniform_points(rng: Rng, n: int, dim: int) -> Floats:
    """Returns scrambled Sobol points (n, dim) in the open unit cube."""
    from scipy.stats import qmc  # slow to import

    return qmc.Sobol(dim, rng=rng).random_base2((n - 1).bit_length())[:n] + 2.0**-31


def normal_points(rng: Rng, n: int, dim: int) -> Floats:
    """Returns standard normal points, with exact mean and covariance if n is even and large."""
    from scipy import special

    half = special.ndtri(uniform_points(rng, -(-n // 2), dim))
    return np.r_[half, -half][:n] if n < 4 * dim or n % 2 else balanced(half)


def balanced(half: Floats) -> Floats:
    """Joins nearly normal points with their opposites, adjusted to a covariance of exactly I."""
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.r_[half, -half]


def thinned(draw: Callable[[int], Floats], rng: Rng, n: int, dim: int) -> Floats:
    """Stratifies any law: cuts many draws into n equal cells by medians, and keeps one of each."""
    if n & (n - 1):
        return draw(n)
    cells = draw(n * int(np.clip(MOST_NUMBERS // (n * dim), 1, MOST_DRAWS_PER_POINT)))[None]
    for level in range(n.bit_length() - 1):
        order = np.argpartition(cells[:, :, level % dim], cells.shape[1] // 2, axis=1)
        cells = np.take_along_axis(cells, order[:, :, None], 1).reshape(2 * len(cells), -1, dim)
    return rng.permutation(cells[np.arange(n), rng.integers(cells.shape[1], size=n)])


def evenly_chosen(x: Floats, most: int, rng: Rng) -> Floats:
    """Returns all rows of x, or a stratified choice of `most`, which is a power of two."""
    if len(x) <= most:
        return x
    return thinned(lambda n: np.resize(rng.permutation(x), (n, x.shape[1])), rng, most, x.shape[1])
