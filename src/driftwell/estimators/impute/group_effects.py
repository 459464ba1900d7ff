"""The effects of a column with many levels, such as a clinic, as a few numbers for each level.

The model is the multivariate random intercept: a row is its group's effect plus noise, both
Gaussian. The effects then enter the imputer as further columns. It is fitted to draws from their
posterior, since their means would also hold the noise of the very rows that it learns from.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.impute.ensemble import MixtureEnsemble
from driftwell.estimators.impute.mixture import Mixture
from driftwell.particles.kernels import ranked_rows

# Sweeps of the Gibbs sampler: while the covariances are learnt, and then with them held.
LEARNING_SWEEPS, AVERAGED_SWEEPS = 10, 20
# These bound the columns that are added to the model, and the time of a sweep.
MOST_DIRECTIONS, MOST_ROWS_A_GROUP = 32, 500


class GroupEffects(NamedTuple):
    """The posterior of each group's effect along k directions. Group -1 has a row of NaN."""

    means: Floats  # (groups + 1, k)
    spreads: Floats

    def drawn(self, groups: np.ndarray, rng: Rng) -> Floats:
        """Draws each group's effect once, and returns it for each of the rows in `groups`."""
        return rng.normal(self.means, self.spreads)[groups]


class _RandomIntercept(NamedTuple):
    """Along the `axes`, the noise has unit variance and the effects have the `variances`."""

    centre: Floats
    noise: Floats  # (d, d)
    axes: Floats  # (d, k)
    variances: Floats


def group_effects(x: Floats, groups: np.ndarray, floors: Floats, rng: Rng) -> GroupEffects:
    """Fits the effects to rows x with gaps. `groups` count from 0, and are -1 where unknown."""
    rows = rng.permutation(ranked_rows(np.c_[np.nan_to_num(x, nan=-9.0), groups]))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    rows = rows[(groups[rows] >= 0) & (ranks < MOST_ROWS_A_GROUP)]
    x, groups = x[rows], groups[rows]
    members = sparse.csr_array((np.ones(len(x)), (groups, np.arange(len(x)))))
    sizes, seen = np.bincount(groups)[:, None], ~np.isnan(x)
    filled = np.where(seen, x, (members @ np.nan_to_num(x) / (members @ seen).clip(1))[groups])
    total, squares = np.zeros(2)
    for sweep in range(-LEARNING_SWEEPS, AVERAGED_SWEEPS):
        averages = members @ filled / sizes
        if sweep <= 0:
            model = _random_intercept(filled - averages[groups], averages, sizes, floors)
        variances = model.variances / (1 + sizes * model.variances)
        means = sizes * variances * ((averages - model.centre) @ model.axes)
        if sweep >= 0:
            total, squares = total + means, squares + means**2 + variances
        effects = model.centre + rng.normal(means, np.sqrt(variances)) @ model.axes.T @ model.noise
        noise = Mixture(np.ones(1), np.zeros((1, len(floors))), model.noise[None], floors)
        law = MixtureEnsemble([noise], np.ones(1), [], x, [])
        filled = effects[groups] + law.draw(x - effects[groups], rng)
    means = total / AVERAGED_SWEEPS
    spreads = np.sqrt(np.maximum(squares / AVERAGED_SWEEPS - means**2, 0))
    units, unknown = np.sqrt(model.variances), np.full((1, len(model.variances)), np.nan)
    return GroupEffects(np.r_[means / units, unknown], np.r_[spreads / units, unknown])


def _random_intercept(
    offsets: Floats, averages: Floats, sizes: np.ndarray, floors: Floats
) -> _RandomIntercept:
    """Fits by a one-way analysis of variance, and keeps the directions that exceed chance."""
    (rows, dim), count = offsets.shape, len(sizes)
    centre, scatter = (sizes * averages).sum(0) / rows, offsets.T @ offsets
    # As many further rows as columns, with no correlation, keep a wide table's noise invertible.
    freedom = max(rows - count, 1)
    noise = (scatter + np.diag(np.diag(scatter)) * dim / freedom) / (freedom + dim)
    noise += np.diag(floors)
    between = (averages - centre).T @ (sizes * (averages - centre)) / (count - 1)
    ratios, axes = linalg.eigh(between, noise)
    # The upper edge of Marchenko and Pastur's law.
    chance = (1 + np.sqrt(dim / (count - 1) + dim / freedom)) ** 2
    kept = np.flatnonzero(ratios > chance)[-MOST_DIRECTIONS:]
    usual_size = (rows - (sizes**2).sum() / rows) / (count - 1)
    return _RandomIntercept(centre, noise, axes[:, kept], (ratios[kept] - 1) / usual_size)
