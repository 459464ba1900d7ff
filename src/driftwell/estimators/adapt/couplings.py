"""Pairs the rows of two sets by entropic optimal transport."""

import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.estimators.adapt.weights import between_classes
from driftwell.particles.kernels import spreads

# Not far below this exponent, float32 products turn denormal and slow.
LEAST_EXPONENT = -40.0
# A column counts by this power of its relevance, and never for nothing: one that is blank in the
# source may be telling in the target.
LEAST_RELEVANCE, RELEVANCE_POWER = 0.1, 0.5


def telling_units(source: Floats, labels: np.ndarray, target: Floats) -> Floats:
    """Returns units for distances: the columns' spreads, larger where the classes differ little.

    In plain spreads a column of noise would count as much as any other.
    """
    units = spreads(source, target)
    told = between_classes((source - source.mean(0)) / units, labels)
    return units / (told / (told.mean() + 1e-12) + LEAST_RELEVANCE) ** RELEVANCE_POWER


def coupling(costs: Array, weights: Floats, sweeps: int, firmness: float = 1.0) -> np.ndarray:
    """Returns the plan (n, m) by Sinkhorn's sweeps, for costs in units of the entropy's weight.

    Every column sums to 1 / m. The rows come to sum to `weights`, or with a `firmness` under one
    only near to them, as in unbalanced transport.
    """
    plan = np.asarray(costs.min(0) - costs, np.float32)
    np.exp(np.maximum(plan, LEAST_EXPONENT, out=plan), out=plan)
    rows = weights = weights.astype(plan.dtype)
    for _ in range(sweeps):
        rows = weights / (plan @ (1 / (rows @ plan))) ** firmness
        rows /= rows.max()
        rows += 1e-15
    plan *= rows[:, None]
    plan /= plan.sum(0) * plan.shape[1]
    return plan
