"""Tests a law's density against its own draws, by Stein's identity.

If the density is continuous, E[f score + f'] = 0 for any f that is zero at walls and periodic on
circles. A jump, such as an edge that the stated support leaves out, adds a term of its own.
"""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain

MOST_DRAWS, FEWEST_DRAWS, MOST_VALUES = 2**15, 2**13, 2**20
# Each f is a hat over two cells between these quantiles of one coordinate.
LEVELS = np.array([0, 0.003, 0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98, 0.997, 1])
# Chance exceeds this many standard errors about once in 10^8 tries.
SIGNIFICANT = 6.0


def fails_stein_identity(law: Distribution, domain: Domain) -> bool:
    """Tells whether the draws show a jump. `law` is already folded into the domain."""
    rng = np.random.default_rng(0)
    n = int(np.clip(MOST_VALUES // law.dim, FEWEST_DRAWS, MOST_DRAWS))
    x, others = law.draw(rng, n), law.draw(rng, n)
    score = law.log_density_and_score(x)[1]
    if not np.isfinite(score).all():
        return True
    ends, x, others = np.array([domain.low, domain.high]), domain.fold(x), domain.fold(others)
    knots = np.quantile(others, LEVELS, axis=0)
    knots[[0, -1]] = np.where(np.isfinite(ends), ends, knots[[0, -1]])
    for axis in range(law.dim):
        terms = _hat_terms(x[:, axis], score[:, axis], np.unique(knots[:, axis]))
        if domain.wraps[axis]:
            terms[:, 0] += terms[:, -1]
            terms = terms[:, :-1]
        else:
            terms[:, [0, -1]] *= np.isinf(ends[:, axis])
        if (np.abs(terms.sum(0)) > SIGNIFICANT * np.linalg.norm(terms, axis=0)).any():
            return True
    return False


def _hat_terms(x: Floats, score: Floats, knots: Floats) -> Floats:
    """Returns f score + f' at each draw, for the hat f on each knot. The end hats stay at one."""
    cell = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    width = np.diff(knots)[cell]
    share = (x - knots[cell]) / width
    rising = share.clip(0, 1) * score + ((share >= 0) & (share <= 1)) / width
    terms, rows = np.zeros((len(x), len(knots))), np.arange(len(x))
    terms[rows, cell + 1], terms[rows, cell] = rising, score - rising
    return terms
