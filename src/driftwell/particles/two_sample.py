"""How far two sets of samples are apart, and whether that is more than chance."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.core.devices import pairwise
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import lifted, with_ones

MOST_CELLS, ROWS_IN_CELL = 128, 30
# Counts that differ by this many standard deviations of chance are told apart.
SIGNIFICANCE = 4.0
# A reverse KL divergence that is too small to matter, however many samples show it.
NEGLIGIBLE = 0.005


class Gap(NamedTuple):
    divergence: float
    is_closed: bool


def gap_between(q: Floats, p: Floats, divergence: FDivergence) -> Gap:
    """The divergence between the two sets' shares of some cells, less what chance would give.

    Cells merge detail, so it is a lower estimate. Columns should have like scales.
    """
    half = int(np.clip(min(len(q), len(p)) // ROWS_IN_CELL, 2, MOST_CELLS)) // 2
    rng, middle = np.random.default_rng(0), p.mean(0)
    centres = lifted(np.r_[rng.choice(q, half), rng.choice(p, half)] - middle)
    cells = (pairwise(_nearest, x - middle, centres, partners=2 * half) for x in (q, p))
    own, target = (np.bincount(cell, minlength=2 * half) + 0.5 for cell in cells)
    own, target = own / own.sum(), target / target.sum()
    freedom, chance = 2 * half - 1, (1 / len(q) + 1 / len(p)) / 2
    curvature = 1 / divergence.conjugate(np.zeros(()))[2]
    excess = ((own - target) ** 2 / (own + target)).sum() - freedom * chance
    return Gap(
        max(0.0, float(own @ divergence.f(target / own) - curvature * freedom * chance)),
        bool(excess < max(NEGLIGIBLE, SIGNIFICANCE * np.sqrt(2 * freedom) * chance)),
    )


def _nearest(x: Array, centres: Array) -> Array:
    return (with_ones(x) @ centres).argmax(1)


def anderson_darling(q: Floats, p: Floats) -> Floats:
    """The two-sample statistic for each row of q (k, n) and p (k, m). Chance gives about 1."""
    n, m = q.shape[1], p.shape[1]
    q, p, found = np.sort(q), np.sort(p), []
    levels = np.sin(np.linspace(0, np.pi / 2, 42)[1:-1]) ** 2
    for own, target in zip(q, p, strict=True):
        cuts = np.sort(np.r_[own[(levels * n).astype(int)], target[(levels * m).astype(int)]])
        below, other = own.searchsorted(cuts, "right"), target.searchsorted(cuts, "right")
        pooled = (below + other) / (n + m)
        terms = (below / n - other / m) ** 2 / (pooled * (1 - pooled) + 1e-12)
        found.append(terms @ np.diff(pooled, prepend=0))
    return np.array(found) * n * m / (n + m)
