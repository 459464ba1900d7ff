"""Imputes as Liu et al. (2024) do: by a flow that makes a table independent of its mask.

The gaps start from noise. The particles are the rows with their own masks, and the target is the
same rows with the masks shuffled. The kernel is a Gaussian on rows times a Gaussian on masks, so a
mask is just further coordinates. Only gaps move. It assumes that they fall completely at random.
"""

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.divergences import NAMED
from driftwell.particles.kernels import median_distance
from driftwell.particles.local_linear import FitSettings, fit_at

# With its mask, a row then fills the 100 dimensions of the local-linear fit.
MOST_WIDTH = 50
# A step costs the square of the rows, so more go in blocks.
MOST_PARTICLES = 1_000
# The root mean square of a step falls from this many standard deviations to zero.
STEPS, FIRST_STEP = 80, 0.25
# In median distances, times Scott's factor for the number of rows and columns.
ROW_BANDWIDTH, MASK_BANDWIDTH = 0.75, 1.0
# With no reach the two local masses count as equal, or isolated particles would take up a step.
_SETTINGS = FitSettings(NAMED["forward_kl"], ridge=1.0, damping=0.05, reach=0.0)


def flowed_table(x: Floats, fitted: Floats, rng: Rng) -> Floats:
    """Fills the standardised rows x. Those of the `fitted` rows that x lacks flow beside them."""
    if not np.isnan(x).any():
        return x
    known = {row.tobytes() for row in x}
    others = fitted[[row.tobytes() not in known for row in fitted]]
    room, filled = MOST_PARTICLES - min(len(others), MOST_PARTICLES // 2), x.copy()
    for rows in np.array_split(rng.permutation(len(x)), -(-len(x) // room)):
        block = np.r_[x[rows], others[: MOST_PARTICLES - len(rows)]]
        filled[rows] = _flowed(block, rng)[: len(rows)]
    return filled


def _flowed(x: Floats, rng: Rng) -> Floats:
    gaps, (n, dim) = np.isnan(x), x.shape
    x, scott = np.where(gaps, rng.standard_normal(x.shape), x), n ** (-1 / (dim + 4))
    masks = np.unique(gaps[:, gaps.any(0) & ~gaps.all(0)], axis=1).astype(float)
    if not masks.size:
        return x
    masks /= MASK_BANDWIDTH * scott * median_distance(masks)
    # A particle that has left the others has no field to bring it back.
    ends = x.min(0), x.max(0)
    for left in np.linspace(1, 0, STEPS, endpoint=False):
        rows = x / (ROW_BANDWIDTH * scott * median_distance(x))
        q, p = np.c_[rows, masks], np.c_[rows, rng.permutation(masks)]
        field = np.asarray(fit_at(q, q, p, 1.0, _SETTINGS).slope)[:, :dim] * gaps
        speed = np.sqrt((field[gaps] ** 2).mean()) + 1e-12
        x = (x + left * FIRST_STEP / speed * field).clip(*ends)
    return x
