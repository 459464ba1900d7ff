"""Finds the directions along which an equation's velocity is not linear.

In many dimensions gradient steps take long to find them, so a network's first features point there.
"""

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.equations.base import Equation
from driftwell.matching.frame import PathPoints
from driftwell.matching.paths.integration import in_blocks
from driftwell.matching.paths.residual import LawSamples, residual_at
from driftwell.matching.paths.window import Window

# Each pair of points gives one feature for every dimension.
PAIRS = 12
# A change in the Jacobian below this share of its size is rounding, or of no account.
FAINT_CHANGE = 1e-4
# The law also bends along directions that the linear part couples to those.
SPARE_ROWS, FEWEST_ROWS = 2, 16


def nonlinear_directions(equation: Equation, window: Window, law: LawSamples, rng: Rng) -> Floats:
    """Returns bases in z, with shape (components, PAIRS, rows, d).

    Their rows are the singular vectors of the difference between the velocity's Jacobians at two
    random points. A row is zero if its singular value is.
    """
    dim, bases = equation.dim, []
    offsets = np.r_[np.zeros((1, dim)), 1e-4 * np.eye(dim)]
    z = (rng.standard_normal((2 * PAIRS, 1, dim)) + offsets).reshape(-1, dim)
    for component in map(window.component, range(len(window.frame.means))):
        rates = in_blocks(
            lambda block, own=component: residual_at(equation, own, np.float64(0), block, law).rate,
            PathPoints(z, np.zeros(len(z))).with_plain_score(),
        )
        rates = np.nan_to_num(rates).reshape(2, PAIRS, dim + 1, dim)
        slopes = rates[:, :, 1:] - rates[:, :, :1]
        _, changes, rows = np.linalg.svd((slopes[0] - slopes[1]).mT)
        bases.append(rows * (changes > FAINT_CHANGE * np.abs(slopes).max())[..., None])
    found = _in_subspace(np.array(bases), rng)
    # A direction that recurs has the same sign each time.
    return np.where(found @ rng.standard_normal((dim, 1)) > 0, 1.0, -1.0) * found


def _in_subspace(bases: Floats, rng: Rng) -> Floats:
    """If all rows span few of many dimensions, it returns fewer rows that all lie in that span."""
    dim = bases.shape[-1]
    _, sizes, span = np.linalg.svd(bases.reshape(-1, dim), full_matrices=False)
    span = span[sizes > 1e-2]
    count = max(SPARE_ROWS * len(span), FEWEST_ROWS)
    if not len(span) or count >= dim:
        return bases
    bases = bases[:, :, :count]
    random = rng.standard_normal((*bases.shape[:3], len(span))) @ span
    random /= np.linalg.norm(random, axis=-1, keepdims=True)
    return np.where(bases.any(-1, keepdims=True), bases, random)
