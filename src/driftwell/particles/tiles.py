"""Fits compact tiles of points, each to only those samples that its kernels reach.

All points are in units of the bandwidth. A sample lies at depth t for x if its weight k(x, y) is
exp(-t) times that of the nearest sample.
"""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Floats, concatenate, take
from driftwell.core.threads import side_by_side
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import LEAST_EXPONENT, cheapest_dtype, with_ones
from driftwell.particles.local_fit import (
    FitSettings,
    KernelSamples,
    LocalFit,
    kernel_samples,
    local_problems,
    solved,
)
from driftwell.particles.local_newton import monomials_of

# Smaller tiles reach fewer samples, but spend their time on the overhead of NumPy's calls.
TILE_ROWS = 96
# The samples that a tile leaves out hold at most this share of the local mass.
NEGLIGIBLE = 1e-4
# A slope gives far particles more weight, so q is searched this much deeper. That serves slopes up
# to about one log ratio a bandwidth; steeper rows are fitted again, at a cost in time alone.
SLOPE_ALLOWANCE = 8.0
# Within this distance of the origin float32 finds a depth to about 0.05, which serves a search.
FLOAT32_SEARCH_RADIUS = 500.0


class _Neighbours(NamedTuple):
    """Holds indices of samples: all that a tile reaches, and the nearest to each of its rows."""

    reached: np.ndarray
    nearest: np.ndarray


def fit_tiles(x: Floats, q: KernelSamples, p: KernelSamples, settings: FitSettings) -> LocalFit:
    """Fits each tile to its neighbours, and refits the rows whose slope makes far ones count."""
    dtype = cheapest_dtype(x, q.points, p.points, radius=FLOAT32_SEARCH_RADIUS)
    q, p = (y._replace(columns=y.columns.astype(dtype)) for y in (q, p))

    def fit_rows(x: Floats, allowance: float, start: LocalFit | None) -> tuple[LocalFit, Array]:
        def fit_tile(rows: np.ndarray) -> tuple[LocalFit, Array]:
            return _fit_tile(x[rows], q, p, settings, allowance, take(start, rows))

        groups = _tiles(x)
        return take(concatenate(side_by_side(fit_tile, groups)), np.concatenate(groups).argsort())

    (value, slope), is_unsure = fit, _ = fit_rows(x, SLOPE_ALLOWANCE, None)
    if is_unsure.any():
        # A fixed number of steps has to count from the usual start.
        start = None if settings.steps else take(fit, is_unsure)
        value[is_unsure], slope[is_unsure] = fit_rows(x[is_unsure], np.inf, start)[0]
    return fit


def _fit_tile(
    x: Floats,
    q: KernelSamples,
    p: KernelSamples,
    settings: FitSettings,
    allowance: float,
    start: LocalFit | None,
) -> tuple[LocalFit, Array]:
    """Returns the fit to the tile's neighbours, and the rows for which those may be too few."""
    least_weight = NEGLIGIBLE / max(len(q.points), len(p.points))
    depth_p = -np.log(least_weight)
    depth_q = min(depth_p + allowance, -LEAST_EXPONENT)
    near_q, near_p = _neighbours(x, q.columns, depth_q), _neighbours(x, p.columns, depth_p)
    # The sums' weight lies about these points, so their distance from the centre sets the rounding.
    centre, nearest_q = x.mean(0), q.points[near_q.nearest]
    enough = cheapest_dtype(x - centre, nearest_q - centre, p.points[near_p.nearest] - centre)
    dtype = np.promote_types(enough, settings.least_dtype)
    own, target = (
        kernel_samples((y.points[rows] - centre).astype(dtype), y.shares[rows].astype(dtype))
        for y, rows in ((q, near_q.reached), (p, near_p.reached))
    )
    problems = local_problems((x - centre).astype(dtype), own, target, settings)
    fit = solved(x - centre, problems, monomials_of(own.points), settings, start)
    far_weight = _far_weight(fit, x - nearest_q, depth_q, settings.divergence) / problems.ratio
    return fit, (far_weight > least_weight) & (len(own.points) < len(q.points))


def _far_weight(fit: LocalFit, to_nearest: Floats, depth: float, divergence: FDivergence) -> Floats:
    """Bounds |c'(u)| times the kernel's weight, for each row and any particle beyond `depth`."""
    depths = np.arange(depth, 1 - LEAST_EXPONENT)
    distances = np.sqrt((to_nearest**2).sum(1, keepdims=True) + 2 * depths)
    rises = np.linalg.norm(fit.slope, axis=1, keepdims=True) * distances
    ratios = divergence.slopes(fit.value[:, None] + np.stack([rises, -rises]))[0]
    return (np.abs(ratios) * np.exp(-depths)).max((0, 2))


def _tiles(x: Floats) -> list[np.ndarray]:
    """Splits the row numbers into compact groups, by halving along the widest column."""

    def split(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) <= TILE_ROWS:
            return [rows]
        order = x[rows, x[rows].var(0).argmax()].argsort(kind="stable")
        return [tile for half in np.array_split(rows[order], 2) for tile in split(half)]

    return split(np.arange(len(x)))


def _neighbours(x: Floats, columns: Array, depth: float) -> _Neighbours:
    """Finds the samples within `depth` for any row of x, given their `kernel_columns`."""
    logits = np.asarray(with_ones(x).astype(columns.dtype) @ columns)
    nearest = logits.argmax(1)
    least = np.take_along_axis(logits, nearest[:, None], 1) - depth
    return _Neighbours(np.flatnonzero((logits >= least).any(0)), nearest)
