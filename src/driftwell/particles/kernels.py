"""The Gaussian kernel, on points that are already divided by the bandwidth."""

from functools import partial

import numpy as np

from driftwell.core.arrays import Array, Floats, namespace, slices
from driftwell.core.devices import pairwise

# Not far below this exponent, float32 products turn denormal and slow.
LEAST_EXPONENT = -60.0
# Under this sum of weights, those that were raised to the faintest could count.
LONELY = np.exp(LEAST_EXPONENT / 2)
# On the host, a tile of so many partners stays in the cache between its passes.
TILE = 1_024
SINGLE_PRECISION_REACH = 12.0


def cheapest_type(*sets: Floats) -> type:
    """For points in bandwidths from their centre. Near it, float32 gives the kernel five digits."""
    near = max((points * points).sum(1).max() for points in sets) < SINGLE_PRECISION_REACH**2
    return np.float32 if near else np.float64


def kernel_columns(y: Array) -> Array:
    """Columns (d + 1, n) whose product with (x, 1) is log k(x, y) + |x|^2 / 2."""
    return namespace(y).concatenate([y.T, -(y * y).sum(1)[None] / 2])


def with_ones(x: Array) -> Array:
    xp = namespace(x)
    return xp.concatenate([x, xp.ones_like(x[:, :1])], axis=1)


def relative_kernel(x: Array, columns: Array) -> tuple[Array, Array]:
    """k(x, y) over each row's largest entry, and the log of that entry. It cannot underflow."""
    logits = with_ones(x) @ columns
    top = logits.max(1)
    logits -= top[:, None]
    return _exponentiated(logits), top - (x * x).sum(1) / 2


def kernel_means(x: Floats, y: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The mean of `values` over y with weights k(x, y), and the sum of those weights."""
    columns, values = kernel_columns(y), with_ones(values)
    rows, squares = with_ones(x), (x * x).sum(1, keepdims=True)
    farthest = (np.sqrt(squares.max()) + np.sqrt(-2 * columns[-1].min())) ** 2 / 2
    sums = pairwise(
        _near_sums if farthest < -LEAST_EXPONENT else _clipped_sums,
        np.c_[rows, -squares / 2],
        np.r_[columns, np.ones_like(columns[:1])],
        values,
        partners=len(y),
        tile=TILE,
    )
    mass = sums[:, -1].astype(float)
    if (lonely := mass < LONELY).any():
        found = pairwise(_relative_sums, x[lonely], columns, values, partners=len(y))
        sums[lonely], mass[lonely] = found[0], found[0][:, -1] * np.exp(found[1].astype(float))
    return sums[:, :-1] / sums[:, -1:], mass


def _exponentiated(values: Array, clip: bool = True) -> Array:
    """In place on the host, where the time goes into passes over memory."""
    if isinstance(values, np.ndarray):
        return np.exp(
            np.maximum(values, LEAST_EXPONENT, out=values) if clip else values, out=values
        )
    return namespace(values).exp(values)


def _tiled_sums(rows: Array, columns: Array, values: Array, clip: bool) -> Array:
    tiles = slices(len(values), TILE if namespace(rows) is np else len(values))
    return sum(_exponentiated(rows @ columns[:, tile], clip) @ values[tile] for tile in tiles)


_near_sums, _clipped_sums = (partial(_tiled_sums, clip=clip) for clip in (False, True))


def _relative_sums(x: Array, columns: Array, values: Array) -> tuple[Array, Array]:
    weights, log_top = relative_kernel(x, columns)
    return weights @ values, log_top


def squared_distances(x: Array, y: Array) -> Array:
    return namespace(x).maximum((x * x).sum(1)[:, None] - 2 * with_ones(x) @ kernel_columns(y), 0)


def ranked_rows(x: Floats) -> np.ndarray:
    """Indices that put the rows in one order, whatever their own order and their units."""
    places = (x - x.min(0)) @ (np.cos(np.arange(x.shape[1])) / spreads(x))
    return np.argsort(places, kind="stable")


def spaced_rows(x: Floats, most: int) -> np.ndarray:
    """Indices of at most so many rows, spread evenly."""
    if len(x) <= most:
        return np.arange(len(x))
    return ranked_rows(x)[((np.arange(most) + 0.5) * len(x) / most).astype(int)]


def median_distance(x: Floats) -> float:
    """Between distinct points, among eighty of them. It is 1 if all are equal."""
    few = x[spaced_rows(x, 80)]
    squares = squared_distances(few - few[0], few - few[0])
    distinct = squares[squares > 1e-12 * squares.max()]
    return float(np.sqrt(np.median(distinct))) if len(distinct) else 1.0


def spreads(*sets: Floats) -> Floats:
    """Each column's standard deviation, pooled over the sets; 1 for a constant column."""
    pooled = np.sqrt(np.mean([(x - x[0]).var(0) for x in sets], axis=0))
    return np.where(pooled > 0, pooled, 1.0)
