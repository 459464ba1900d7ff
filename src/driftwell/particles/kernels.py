"""Evaluates the kernel k(x, y) = exp(-|x - y|^2 / 2), on points in units of the bandwidth."""

import numpy as np

from driftwell.core.arrays import Array, Floats, namespace
from driftwell.core.devices import pairwise

# Not far below this exponent, float32 products turn denormal and slow.
LEAST_EXPONENT = -60.0
# Under this sum of weights, those that were raised to the least exponent could count.
LEAST_MASS = np.exp(LEAST_EXPONENT / 2)
# Within this distance of the origin, the kernel keeps five digits in float32.
FLOAT32_RADIUS = 12.0


def cheapest_dtype(*sets: Array, radius: float = FLOAT32_RADIUS) -> type:
    """Returns float32 if all points lie within `radius` of the origin."""
    near = all((points * points).sum(1).max() < radius**2 for points in sets)
    return np.float32 if near else np.float64


def kernel_columns(y: Array) -> Array:
    """Returns columns (d + 1, n) whose product with (x, 1) is log k(x, y) + |x|^2 / 2."""
    return namespace(y).concatenate([y.T, -(y * y).sum(1)[None] / 2])


def with_ones(x: Array) -> Array:
    xp = namespace(x)
    return xp.concatenate([x, xp.ones_like(x[:, :1])], axis=1)


def relative_kernel(x: Array, columns: Array) -> tuple[Array, Array]:
    """Returns k(x, y) divided by each row's largest entry, and the log of that entry."""
    logits = with_ones(x) @ columns
    top = logits.max(1)
    logits -= top[:, None]
    return _exponentiated(logits), top - (x * x).sum(1) / 2


def kernel_means(x: Floats, y: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Returns the mean of `values` over y with weights k(x, y), and the sum of those weights."""
    columns, summed = kernel_columns(y), with_ones(values)
    # With these, one matrix product gives log k(x, y) itself.
    rows = np.c_[with_ones(x), -(x * x).sum(1, keepdims=True) / 2]
    sums = np.asarray(pairwise(_sums, rows, with_ones(columns.T).T, summed, partners=len(y)))
    mass = sums[:, -1].astype(float)
    if (isolated := mass < LEAST_MASS).any():
        found = pairwise(_relative_sums, x[isolated], columns, summed, partners=len(y))
        sums[isolated], mass[isolated] = found[0], found[0][:, -1] * np.exp(found[1].astype(float))
    return sums[:, :-1] / sums[:, -1:], mass


def _exponentiated(values: Array) -> Array:
    """Works in place on the host, where the time goes into passes over memory."""
    if isinstance(values, np.ndarray):
        # With both bounds, NumPy's `clip` is twice as fast as its `maximum`.
        return np.exp(values.clip(LEAST_EXPONENT, np.inf, out=values), out=values)
    return namespace(values).exp(values)


def _sums(rows: Array, columns: Array, values: Array) -> Array:
    return _exponentiated(rows @ columns) @ values


def _relative_sums(x: Array, columns: Array, values: Array) -> tuple[Array, Array]:
    weights, log_top = relative_kernel(x, columns)
    return weights @ values, log_top


def squared_distances(x: Array, y: Array) -> Array:
    return namespace(x).maximum((x * x).sum(1)[:, None] - 2 * with_ones(x) @ kernel_columns(y), 0)


def ranked_rows(x: Floats) -> np.ndarray:
    """Returns indices that put the rows in one order, whatever their own order and their units."""
    places = (x - x.min(0)) @ (np.cos(np.arange(x.shape[1])) / spreads(x))
    return np.argsort(places, kind="stable")


def spaced_rows(x: Floats, most: int) -> np.ndarray:
    """Returns the indices of at most so many rows, spread evenly."""
    if len(x) <= most:
        return np.arange(len(x))
    return ranked_rows(x)[((np.arange(most) + 0.5) * len(x) / most).astype(int)]


def median_distance(x: Floats) -> float:
    """Estimates the median distance between distinct rows from 80 of them, or returns 1."""
    few = x[spaced_rows(x, 80)]
    squares = squared_distances(few - few[0], few - few[0])
    distinct = squares[squares > 1e-12 * squares.max()]
    return float(np.sqrt(np.median(distinct))) if len(distinct) else 1.0


def spreads(*sets: Floats) -> Floats:
    """Returns each column's standard deviation, pooled over the sets, or 1 if it is constant."""
    pooled = np.sqrt(np.mean([(x - x[0]).var(0) for x in sets], axis=0))
    return np.where(pooled > 0, pooled, 1.0)
