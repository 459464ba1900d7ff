"""Draws a table's gaps, and moves the draws by the local-linear flow to remove sampling noise.

The particles are the completed rows of all the tables that are asked for, and the target is a
larger set of draws for the same rows. Both share their observed cells, so no pattern of gaps can
bias the field. One map moves all of the tables, which leaves the spread between them as it was.
A column that piles up at an end, as many zeros do, then flows onto its own observed law.
"""

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.ensemble import MOST_ROWS, MixtureEnsemble
from driftwell.particles.divergences import NAMED
from driftwell.particles.global_moves import quantile_move
from driftwell.particles.kernel_step import kernel_step, random_anchors
from driftwell.particles.kernels import median_distance
from driftwell.particles.local_linear import FitSettings

# The target has so many draws for each particle, and the field is fitted at so many anchors.
STEPS, TARGET_FACTOR, ANCHORS = 6, 6, 192
# Fewer particles give no field, and more go in blocks. The flow uses the leading principal axes.
FEWEST_PARTICLES, MOST_PARTICLES, MOST_AXES = 40, 2_048, 12
# In median distances. Sampling noise at finer scales matters to no statistic.
BANDWIDTH = 0.6
# Each refit costs about a third of a fit, and tables take them in turn.
MOST_BOOTSTRAPS = 10
# A quantile map moves the gaps that its own target holds, so it is refitted so many times.
QUANTILE_ROUNDS = 4
_SETTINGS = FitSettings(NAMED["forward_kl"], ridge=1.0, damping=0.1)


def draw_gaps(fit: MixtureEnsemble, tables: Floats, flows: bool, rng: Rng) -> Floats:
    """Draws the gaps of `tables` (count, n, d) in place. They all have the same gaps."""
    count, _, dim = tables.shape
    # A lone table has no spread between tables to get right.
    refits = rng.spawn(min(count, MOST_BOOTSTRAPS) * (count > 1))
    models = side_by_side(fit.bootstrapped, refits) or [fit]
    axes = np.linalg.eigh(fit.members[0].covs[0])[1][:, -MOST_AXES:]

    def fill(block: tuple[np.ndarray, np.random.Generator]) -> None:
        rows, rng = block
        q, covs = np.empty((count, len(rows), dim)), np.empty((count, len(rows), *axes.shape))
        for first, model in enumerate(models):
            turns = slice(first, None, len(models))
            drawn, along = model.drawn(tables[turns, rows].reshape(-1, dim), axes, rng)
            q[turns] = drawn.reshape(q[turns].shape)
            covs[turns] = along.reshape(covs[turns].shape)
        if flows and FEWEST_PARTICLES <= count * len(rows) <= MOST_PARTICLES:
            copies = np.tile(tables[:, rows].reshape(-1, dim), (TARGET_FACTOR, 1))
            p = fit.drawn(copies, axes[:, :0], rng)[0]
            moved = _flowed(q.reshape(-1, dim), p, covs.reshape(-1, *axes.shape), axes, rng)
            q = moved.reshape(q.shape)
        tables[:, rows] = q

    rows, size = np.flatnonzero(np.isnan(tables[0]).any(1)), max(1, MOST_PARTICLES // count)
    blocks = np.array_split(rows, -(-len(rows) // size)) if len(rows) else []
    side_by_side(fill, list(zip(blocks, rng.spawn(len(blocks)), strict=True)))
    return tables


def match_piles(
    fit: MixtureEnsemble, tables: Floats, piles: dict[int, Floats], most: Floats, rng: Rng
) -> Floats:
    """Maps the quantiles of some columns under the model to their quantiles in the data.

    A Gaussian mixture cannot put many cells on one value. `piles` has the two ends of each column
    that does so. No cell moves by more than its entry of `most` (n, d).
    """
    dim, columns = fit.rows.shape[1], list(piles)
    blank = np.full((max(MOST_ROWS // 3, 8 * MOST_ROWS // dim), dim), np.nan)
    model, drawn = (fit.drawn(x, np.empty((dim, 0)), rng)[0] for x in (blank, fit.rows))
    data = drawn.copy()
    data[:, columns] = data[:, columns].clip(*np.transpose(list(piles.values())))
    for _ in range(QUANTILE_ROUNDS):
        move = quantile_move(np.eye(dim)[columns], model, data)
        data = np.where(np.isnan(fit.rows), move(drawn), fit.rows)
    return np.array([table + (move(table) - table).clip(-most, most) for table in tables])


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
