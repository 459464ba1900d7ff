"""Draws of a table's gaps, moved by the local-linear flow until they lose their sampling noise.

The particles are the completed rows of all the tables that are asked for, and the target is a
larger set of draws for the same rows. Both share their observed cells, so no pattern of gaps can
bias the field. One map moves all of the tables, which leaves the spread between them as it was.
A column that piles up at an end, as many zeros do, then flows onto its own observed law.
"""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.ensemble import Ensemble
from driftwell.particles.divergences import NAMED
from driftwell.particles.kernel_step import kernel_step, random_anchors
from driftwell.particles.kernels import median_distance
from driftwell.particles.local_linear import FitSettings

STEPS, TARGET_FACTOR, ANCHORS = 6, 6, 192
FEWEST_PARTICLES, MOST_PARTICLES = 40, 2_048
MOST_AXES = 12
# Of the median distance. Sampling noise at finer scales matters to no statistic.
BANDWIDTH = 0.6
# Each refit costs about a third of a fit, and tables take them in turn.
MOST_BOOTSTRAPS = 10
_SETTINGS = FitSettings(NAMED["forward_kl"], ridge=1.0, damping=0.1)


def completed(ensemble: Ensemble, tables: Floats, flows: bool, rng: np.random.Generator) -> Floats:
    """Draws the gaps of `tables` (count, n, d) in place. They all have the same gaps."""
    count, _, dim = tables.shape
    # A lone table has no spread between tables to get right.
    refits = rng.spawn(min(count, MOST_BOOTSTRAPS) * (count > 1))
    models = side_by_side(ensemble.bootstrapped, refits) or [ensemble]
    axes = np.linalg.eigh(ensemble.members[0].covs[0])[1][:, -MOST_AXES:]

    def fill(block: tuple[np.ndarray, np.random.Generator]) -> None:
        rows, rng = block
        q, reach = np.empty((count, len(rows), dim)), np.empty((count, len(rows), *axes.shape))
        for first, model in enumerate(models):
            turns = slice(first, None, len(models))
            drawn, reaches = model.drawn(tables[turns, rows].reshape(-1, dim), axes, rng)
            q[turns], reach[turns] = (
                drawn.reshape(q[turns].shape),
                reaches.reshape(reach[turns].shape),
            )
        if flows and FEWEST_PARTICLES <= count * len(rows) <= MOST_PARTICLES:
            copies = np.tile(tables[:, rows].reshape(-1, dim), (TARGET_FACTOR, 1))
            p = ensemble.drawn(copies, axes[:, :0], rng)[0]
            moved = _flowed(q.reshape(-1, dim), p, reach.reshape(-1, *axes.shape), axes, rng)
            q = moved.reshape(q.shape)
        tables[:, rows] = q

    blocks = _blocks(np.flatnonzero(np.isnan(tables[0]).any(1)), count)
    side_by_side(fill, list(zip(blocks, rng.spawn(len(blocks)), strict=True)))
    return tables


def straightened(
    ensemble: Ensemble,
    tables: Floats,
    piles: dict[int, Floats],
    variances: Floats,
    rng: np.random.Generator,
) -> Floats:
    """`piles` gives the two ends of each column that piles up at one.

    No cell moves by more than its own uncertainty allows, which keeps exact relations exact.
    """
    move, most = ensemble.straightening(piles, rng), 2 * np.sqrt(variances)
    return np.array([table + (move(table) - table).clip(-most, most) for table in tables])


def _blocks(rows: np.ndarray, count: int) -> list[np.ndarray]:
    size = max(1, MOST_PARTICLES // count)
    return np.array_split(rows, -(-len(rows) // size)) if len(rows) else []


def _flowed(q: Floats, p: Floats, reach: Floats, axes: Floats, rng: np.random.Generator) -> Floats:
    """Each row moves by its own covariance times the field, and so only in its gaps."""
    width = BANDWIDTH * median_distance(q @ axes)
    axes, reach, target = axes / width, reach / width, p @ axes / width
    identity = np.eye(axes.shape[1])
    stiffness = identity + np.linalg.inv(
        np.atleast_2d(np.cov(target.T)) + _SETTINGS.damping * identity
    )
    # The longest step with which the stiffest mode still decays.
    step = min(2.0, 1 / (np.linalg.norm(axes.T @ reach.mean(0) @ stiffness, 2) + 1e-9))
    for _ in range(STEPS):
        anchors = random_anchors(q, ANCHORS, rng)
        q = kernel_step(anchors, q, p, axes, _SETTINGS).apply(q, step * reach)
    return q
