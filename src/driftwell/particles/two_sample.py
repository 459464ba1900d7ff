"""Measures how far two sets of samples are apart, and whether that is more than chance."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.core.devices import pairwise
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import kernel_columns, with_ones

# With this many rows in a cell, its count is near enough to Gaussian for a chi-squared test.
MOST_CELLS, ROWS_IN_CELL = 128, 30
# Counts that differ by this many standard deviations of chance are told apart.
SIGNIFICANCE = 4.0
# This reverse KL divergence is too small to matter, however many samples show it.
NEGLIGIBLE = 0.005
SHUFFLED_ROWS, SHUFFLES = 800, 100


class SampleComparison(NamedTuple):
    divergence: float
    are_alike: bool


def compare_samples(q: Floats, p: Floats, divergence: FDivergence) -> SampleComparison:
    """Computes the divergence between the sets' shares of Voronoi cells, less its chance value.

    Cells merge detail, so it is a lower estimate. Columns should have like scales.
    """
    half = int(np.clip(min(len(q), len(p)) // ROWS_IN_CELL, 2, MOST_CELLS)) // 2
    rng, middle = np.random.default_rng(0), p.mean(0)
    centres = kernel_columns(np.r_[rng.choice(q, half), rng.choice(p, half)] - middle)
    cells = (pairwise(_nearest, x - middle, centres, partners=2 * half) for x in (q, p))
    own, target = (np.bincount(cell, minlength=2 * half) + 0.5 for cell in cells)
    own, target = own / own.sum(), target / target.sum()
    freedom, chance = 2 * half - 1, (1 / len(q) + 1 / len(p)) / 2
    curvature = 1 / divergence.slopes(np.zeros(()))[1]
    excess = ((own - target) ** 2 / (own + target)).sum() - freedom * chance
    return SampleComparison(
        max(0.0, float(own @ divergence.f(target / own) - curvature * freedom * chance)),
        bool(excess < max(NEGLIGIBLE, SIGNIFICANCE * np.sqrt(2 * freedom) * chance)),
    )


def _nearest(x: Array, centres: Array) -> Array:
    return (with_ones(x) @ centres).argmax(1)


def correlations_differ(q: Floats, p: Floats, rng: Rng) -> bool:
    """Tells whether rows are more aligned within each set than after shuffling the sets.

    In many dimensions it adds up differences that no single direction shows.
    """
    pooled = np.r_[q[:SHUFFLED_ROWS], p[:SHUFFLED_ROWS]]
    x = (pooled - pooled.mean(0)).astype(np.float32)
    x /= np.linalg.norm(x, axis=1, keepdims=True) + 1e-30
    kernel = (x @ x.T) ** 2
    np.fill_diagonal(kernel, kernel.mean(1) - np.diag(kernel) / len(x))
    sides = np.arange(len(x)) < min(len(q), SHUFFLED_ROWS)
    signs = np.r_[[sides], rng.permuted(np.tile(sides, (SHUFFLES, 1)), axis=1)] - sides.mean()
    found, *chance = (signs.astype(np.float32) @ kernel * signs).sum(1)
    # In few dimensions the statistic is like a chi-squared of few degrees, with a long tail.
    limit = SIGNIFICANCE * (1 + 2 / x.shape[1])
    return bool(found > np.mean(chance) + limit * np.std(chance) + 1e-4 * len(x))


def anderson_darling(q: Floats, p: Floats) -> Floats:
    """Computes the statistic for each row of q (k, n) and p (k, m). Chance gives about 1."""
    n, m = q.shape[1], p.shape[1]
    q, p = np.sort(q), np.sort(p)
    levels = np.sin(np.linspace(0, np.pi / 2, 42)[1:-1]) ** 2
    cuts = np.sort(np.c_[q[:, (levels * n).astype(int)], p[:, (levels * m).astype(int)]])
    below, other = (
        np.reshape([r.searchsorted(c, "right") for r, c in zip(x, cuts, strict=True)], cuts.shape)
        for x in (q, p)
    )
    pooled = (below + other) / (n + m)
    terms = (below / n - other / m) ** 2 / (pooled * (1 - pooled) + 1e-12)
    return (terms * np.diff(pooled, prepend=0)).sum(1) * n * m / (n + m)
