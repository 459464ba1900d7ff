"""Draws a lone table's gaps, and moves them by the local-linear flow to remove sampling noise.

The particles are the completed rows, and the target is a larger set of draws for the same rows.
Both share their observed cells, so no pattern of gaps can bias the field.
"""

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.ensemble import MixtureEnsemble
from driftwell.particles.divergences import NAMED
from driftwell.particles.kernel_step import kernel_step, random_anchors
from driftwell.particles.kernels import median_distance
from driftwell.particles.local_linear import FitSettings

# The target has so many draws for each particle, and the field is fitted at so many anchors.
STEPS, TARGET_FACTOR, ANCHORS = 6, 6, 192
# Fewer particles give no field, and more go in blocks. The flow uses the leading principal axes.
FEWEST_PARTICLES, MOST_PARTICLES, MOST_AXES = 40, 2_048, 12
# In median distances. Sampling noise at finer scales matters to no statistic.
BANDWIDTH = 0.6
_SETTINGS = FitSettings(NAMED["forward_kl"], ridge=1.0, damping=0.1)


def draw_table(fit: MixtureEnsemble, table: Floats, flows: bool, rng: Rng) -> None:
    """Draws the gaps of `table` (n, d) in place."""
    axes = np.linalg.eigh(fit.members[0].covs[0])[1][:, -MOST_AXES:]

    def fill(block: tuple[np.ndarray, np.random.Generator]) -> None:
        rows, rng = block
        q, covs = fit.drawn(table[rows], axes, rng)
        if flows and len(rows) >= FEWEST_PARTICLES:
            p = fit.draw(np.tile(table[rows], (TARGET_FACTOR, 1)), rng)
            q = _flowed(q, p, covs, axes, rng)
        table[rows] = q

    rows = np.flatnonzero(np.isnan(table).any(1))
    blocks = np.array_split(rows, -(-len(rows) // MOST_PARTICLES)) if len(rows) else []
    side_by_side(fill, list(zip(blocks, rng.spawn(len(blocks)), strict=True)))


def _flowed(q: Floats, p: Floats, covs: Floats, axes: Floats, rng: Rng) -> Floats:
    """Moves q towards p. A row moves by its covariance times the field, so only in its gaps."""
    width = BANDWIDTH * median_distance(q @ axes)
    axes, covs, target = axes / width, covs / width, p @ axes / width
    identity = np.eye(axes.shape[1])
    cov = np.atleast_2d(np.cov(target.T))
    stiffness = identity + np.linalg.inv(cov + _SETTINGS.damping * identity)
    # The longest step with which the stiffest mode still decays.
    step = min(2.0, 1 / (np.linalg.norm(axes.T @ covs.mean(0) @ stiffness, 2) + 1e-9))
    for _ in range(STEPS):
        anchors = random_anchors(q, ANCHORS, rng)
        q = kernel_step(anchors, q, p, axes, _SETTINGS).apply(q, step * covs)
    return q
