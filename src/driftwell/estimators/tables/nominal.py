"""Tells small whole numbers that are codes, such as 1 to 5 for five regions, from amounts.

The rows at one level of a count or a rating look like a blend of the rows at the levels on either
side. Among codes, neighbours say no more about a level than any other two levels do.
"""

import numpy as np
from scipy import stats

from driftwell.core.arrays import Floats
from driftwell.particles.kernels import spaced_rows

MOST_CODES, LARGEST_CODE = 20, 999
# A level with fewer rows is not judged, and more rows than these only cost time.
FEWEST_AT_LEVEL, MOST_ROWS = 5, 5_000
# Roughness is 0 for levels on a line, and 1 on average for levels in random order. Codes exceed
# this value by so many standard errors.
ROUGH, STANDARD_ERRORS = 0.4, 3
# So many levels in random order seldom have counts with a single peak: 4 times in 100.
TELLING_LEVELS = 6


def may_be_codes(seen: Floats) -> bool:
    """Whether these whole numbers are few and small, and their counts do not show an order."""
    levels, counts = np.unique(seen, return_counts=True)
    if not (2 < len(levels) <= MOST_CODES and levels[0] >= 0 and levels[-1] <= LARGEST_CODE):
        return False
    steps = np.sign(np.diff(counts[counts >= FEWEST_AT_LEVEL]))
    steps = steps[steps != 0]
    return len(steps) + 1 < TELLING_LEVELS or bool((np.diff(steps) > 0).any())


def codes_among(x: Floats, candidates: list[int]) -> list[int]:
    """Returns the candidate columns of x, which has gaps, that the others show to be codes."""
    x = x[spaced_rows(np.nan_to_num(x), MOST_ROWS)]
    # Ranks keep an outlier from speaking for its level.
    ranks, seen = stats.rankdata(x, axis=0, nan_policy="omit"), ~np.isnan(x)
    ranks = np.nan_to_num(ranks - (seen.sum(0) + 1) / 2)
    ranks /= ranks.std(0) + 1e-9
    cov = ranks.T @ ranks / len(x)
    return [column for column in candidates if _is_rough(x, column, ranks, cov)]


def _is_rough(x: Floats, column: int, ranks: Floats, cov: Floats) -> bool:
    """Compares the second differences of the levels' mean ranks with their whole scatter."""
    cells, seen = x[:, column], ~np.isnan(x)
    levels, counts = np.unique(cells[seen[:, column]], return_counts=True)
    levels, counts = levels[counts >= FEWEST_AT_LEVEL], counts[counts >= FEWEST_AT_LEVEL]
    if len(levels) < 3:
        return False
    members = (cells == levels[:, None]).astype(float)
    # Gaps may depend on the level, so a mean counts only the cells that were seen. A column that
    # some level mostly lacks has no say.
    sizes = members @ seen / (seen.mean(0) + 1e-9)
    others = (2 * sizes > counts[:, None]).all(0) & (np.arange(len(cov)) != column)
    sizes, cov = sizes[:, others], cov[others][:, others]
    means, noises = (members @ ranks)[:, others] / sizes, (np.diag(cov) / sizes).sum(1)
    bends = np.diff(np.diff(np.eye(len(levels)), axis=0) / np.diff(levels)[:, None], axis=0)
    bends /= np.sqrt(bends**2 @ (1 / counts))[:, None]

    def excess(form: Floats) -> tuple[float, float]:
        """Returns a quadratic form of the means less what chance gives, and its standard error."""
        form = form / np.trace(form)
        value = np.trace(form @ (means @ means.T - np.diag(noises)))
        return value, np.sqrt(2 * (form**2 / np.outer(counts, counts)).sum() * (cov**2).sum())

    roughness, error = excess(bends.T @ bends)
    scatter = excess(np.diag(counts) - np.outer(counts, counts) / counts.sum())[0]
    return bool(roughness > ROUGH * max(scatter, 0) + STANDARD_ERRORS * error)
