"""Chebyshev polynomials in a window's local time s, which runs over [0, 1]."""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from driftwell.core.arrays import Array, Floats, Scalar, namespace


def basis(s: Scalar, terms: int) -> Array:
    """Evaluates the first `terms` polynomials at s, on a new last axis, in NumPy or in JAX."""
    xp = namespace(s)
    # Powers and a constant matrix compile to less than the recurrence does.
    u = xp.asarray(2 * s - 1)
    powers = u[..., None] ** np.arange(terms, dtype=np.int8)
    return powers @ _from_powers(terms).astype(u.dtype)


def slopes(s: Scalar, terms: int) -> Array:
    """Evaluates the derivative of `basis` with respect to s."""
    values = basis(s, terms)
    derivative = 2 * chebyshev.chebder(np.eye(terms))
    return values[..., :-1] @ derivative.astype(values.dtype)


def nodes(terms: int) -> Floats:
    """Returns the times at which so many values fix a series without ringing."""
    return (1 + chebyshev.chebpts1(terms)) / 2


def series_through(values: Array) -> Floats:
    """Returns the coefficients of the series that takes these values at the `nodes`."""
    return np.tensordot(_from_values(len(values)), values, 1)


@cache
def _from_values(terms: int) -> Floats:
    return np.linalg.inv(basis(nodes(terms), terms))


@cache
def _from_powers(terms: int) -> Floats:
    columns = [chebyshev.cheb2poly(row) for row in np.eye(terms)]
    return np.stack([np.pad(column, (0, terms - len(column))) for column in columns], axis=1)
