"""Algebra on stacks of small matrices, in NumPy or in JAX."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.model.backends import backend_of

# A pivot below this share of its diagonal entry is the rounding of zero.
SINGULAR = 1e-13


class Cholesky(NamedTuple):
    """A lower triangular factor R of a matrix, its inverse, and the log of its determinant.

    For a singular matrix R has columns of zeros, and the others are computed as if R had ones on
    the diagonal there. `is_regular` tells whether there are none.
    """

    factor: Array
    inverse: Array
    log_determinant: Array
    is_regular: Array

    @property
    def completed(self) -> Array:
        """R with those ones on its diagonal."""
        return self.factor + (self.factor == 0) * np.eye(self.factor.shape[-1])

    def log_normal(self, x: Array) -> Array:
        """Returns the log density at x of the centred normal law with this covariance."""
        squares = (applied(self.inverse, x) ** 2).sum(-1) + x.shape[-1] * np.log(2 * np.pi)
        return namespace(squares).where(
            self.is_regular, -squares / 2 - self.log_determinant, -np.inf
        )


def times(a: Array, b: Array) -> Array:
    """Multiplies matrices. For numbers that stand as matrices, `@` would be far slower."""
    return a * b if a.shape[-1] == 1 else a @ b


def applied(matrix: Array, vector: Array) -> Array:
    return times(matrix, vector[..., None])[..., 0]


def cholesky(matrix: Array) -> Cholesky:
    """Factorises positive semi-definite matrices, with a derivative even where singular."""
    xp, places = namespace(matrix), np.arange(matrix.shape[-1])

    def eliminate(j: Array | int, state: tuple[Array, Cholesky]) -> tuple[Array, Cholesky]:
        rest, (factor, inverse, log_determinant, is_regular) = state
        is_pivot = rest[..., j, j] > SINGULAR * matrix[..., j, j]
        root = xp.sqrt(xp.where(is_pivot, rest[..., j, j], 1.0))[..., None]
        column = (rest[..., j] * (is_pivot[..., None] & (places >= j)) / root)[..., None]
        row, is_own = (inverse[..., j, :] / root)[..., None, :], places == j
        return rest - column * column.mT, Cholesky(
            factor + column * is_own,
            xp.where(is_own[:, None], row, inverse - column * row),
            log_determinant + xp.log(root[..., 0]),
            is_regular & is_pivot,
        )

    zeros = xp.zeros(matrix.shape)
    state = (
        matrix,
        Cholesky(zeros, zeros + np.eye(len(places)), zeros[..., 0, 0], zeros[..., 0, 0] == 0),
    )
    if len(places) == 1:
        return eliminate(0, state)[1]
    return backend_of(matrix).fori_loop(0, len(places), eliminate, state)[1]


def total(values: Array) -> Array:
    """Sums all entries as a product, which under `vmap` XLA runs far faster than a short sum."""
    return np.ones(values.size) @ values.ravel()
