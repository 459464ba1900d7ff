"""Imputes as Liu et al. (2024) do: by a flow that makes a table independent of its mask.

The gaps start from noise. The particles are the rows with their own masks, and the target is the
same rows with the masks shuffled. The kernel is a Gaussian on rows times a Gaussian on masks, so a
mask is just further coordinates. Only gaps move. It assumes that they fall completely at random.
"""

from collections import deque
from collections.abc import Iterator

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
# In median distances. The rows' bandwidth also shrinks at Scott's rate.
ROW_BANDWIDTH, MASK_BANDWIDTH = 0.75, 0.8
_SETTINGS = FitSettings(NAMED["forward_kl"], ridge=1.0, damping=0.05)


def flowed_table(x: Floats, fitted: Floats, rng: Rng) -> Floats:
    """Fills the standardised rows x. Those of the `fitted` rows that x lacks flow beside them."""
    if not np.isnan(x).any():
        return x
    known = {row.tobytes() for row in x}
    others = fitted[[row.tobytes() not in known for row in fitted]]
    room, filled = MOST_PARTICLES - min(len(others), MOST_PARTICLES // 2), x.copy()
    for rows in np.array_split(rng.permutation(len(x)), -(-len(x) // room)):
        block = np.r_[x[rows], others[: MOST_PARTICLES - len(rows)]]
        filled[rows] = deque(flow_states(block, rng), maxlen=1)[0][: len(rows)]
    return filled


def flow_states(x: Floats, rng: Rng) -> Iterator[Floats]:
    """Yields the completed rows at the start, and after each step."""
    gaps, (n, dim) = np.isnan(x), x.shape
    yield (x := np.where(gaps, rng.standard_normal(x.shape), x))
    masks = np.unique(gaps[:, gaps.any(0) & ~gaps.all(0)], axis=1).astype(float)
    if not masks.size:
        return
    masks /= MASK_BANDWIDTH * median_distance(masks)
    for left in np.linspace(1, 0, STEPS, endpoint=False):
        rows = x / (ROW_BANDWIDTH * n ** (-1 / (dim + 4)) * median_distance(x))
        q, p = np.c_[rows, masks], np.c_[rows, rng.permutation(masks)]
        field = np.asarray(fit_at(q, q, p, 1.0, _SETTINGS).slope)[:, :dim] * gaps
        speed = np.sqrt((field[gaps] ** 2).mean()) + 1e-12
        yield (x := x + left * FIRST_STEP / speed * field)
