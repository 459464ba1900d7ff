"""Fits Gaussian mixtures of many sizes, which together give the law of a row's gaps."""

from typing import NamedTuple

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats, Rng, slices
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.mixture import IncompleteRows, Mixture, m_step
from driftwell.estimators.tables.columns import level_probabilities
from driftwell.particles.kernels import kernel_columns, ranked_rows, with_ones

# Numbers of components. The plain average of such mixtures guessed within 2% as well as the best
# weighting on twelve tables. Sizes shrink to fit the rows, and to bound the time on wide tables.
SIZES, ROWS_IN_COMPONENT, MOST_COVARIANCE_ENTRIES = (3, 5, 8, 12, 18, 27, 40, 60), 6, 9_000
# Steps of EM without and with the held-out rows. Stopping early keeps the members different and
# their components wide. Only the single Gaussian runs to convergence.
ROUNDS, LAST_ROUNDS, MOST_GAUSSIAN_ROUNDS = 7, 3, 200
# A refit of the single Gaussian stops this share short of where EM would end.
WAY_LEFT = 0.02
HELD_OUT_EVERY, STACKING_ROUNDS = 10, 10
# With fewer rows a column than this, exact relations arise by chance, and need a plain ridge.
CROWDED, FEWEST_FOR_RIDGE, RIDGES = 4, 8, (0.0, 0.003, 0.015, 0.06, 0.25)
# These bound the time of a fit. A column that is seldom observed adds rows until it has enough.
MOST_ROWS, FEWEST_SEEN = 6_144, 256
# The size of one block's arrays, which bounds the memory.
BLOCK_VALUES = 2**22


class MixtureEnsemble(NamedTuple):
    """Gaussian mixtures of several sizes, all fitted to the same incomplete `rows` (n, d)."""

    members: list[Mixture]
    odds: Floats  # the probability that a draw comes from each member
    categories: list[slice]  # the indicator columns of each category
    rows: Floats
    judges: list[Mixture]  # the members as they were before they saw the held-out rows

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns each cell's mean and variance, with equal weight on every member."""
        means, squares = np.zeros((2, *x.shape))

        def fill(rows: slice) -> None:
            data = IncompleteRows(x[rows])
            means[rows], squares[rows] = np.mean([m.given(data).moments() for m in self.members], 0)

        side_by_side(fill, self._blocks(x))
        return means, np.maximum(squares - means**2, 0)

    def drawn(self, x: Floats, axes: Floats, rng: Rng) -> tuple[Floats, Floats]:
        """Draws each row from a random member, and gives its covariance times `axes` (d, a)."""
        x, covs_along = x.copy(), np.empty((len(x), *axes.shape))
        picks = rng.choice(len(self.members), len(x), p=self.odds)
        for index, member in enumerate(self.members):
            picked = np.flatnonzero(picks == index)
            for rows in (picked[block] for block in self._blocks(x[picked])):
                found = member.given(IncompleteRows(self._with_levels(member, x[rows], rng)))
                chosen = found.chosen(rng)
                x[rows], covs_along[rows] = found.drawn(chosen, rng), found.covs_along(chosen, axes)
        return x, covs_along

    def draw(self, x: Floats, rng: Rng) -> Floats:
        return self.drawn(x, np.empty((x.shape[1], 0)), rng)[0]

    def with_only(self, member: Mixture) -> MixtureEnsemble:
        return self._replace(members=[member], odds=np.ones(1))

    def log_density(self, x: Floats) -> Floats:
        """Returns the first member's log density, up to a constant for each pattern of gaps."""
        given = self.members[0].given
        return np.concatenate([given(IncompleteRows(x[b])).log_density for b in self._blocks(x)])

    def reweighted(self, weights: Floats) -> MixtureEnsemble:
        """Refits the single Gaussian with `weights` (n, 1) and no ridge, and takes the rest along.

        EM is slow on a column that is mostly gaps, so this cheap model goes most of the way first.
        """
        data, gaussian = IncompleteRows(self.rows), self.members[0]
        # Each step of EM leaves about this share of the way.
        gap_share = np.clip(data.gaps.mean(0).max(), WAY_LEFT, 1 - 1e-9)
        rounds = min(int(np.log(WAY_LEFT) / np.log(gap_share)), MOST_GAUSSIAN_ROUNDS)
        refit = gaussian._replace(ridge=0.0).trained(data, rounds, weights)
        return self._replace(members=[member.carried(gaussian, refit) for member in self.members])

    def _blocks(self, x: Floats) -> list[slice]:
        size = max(1, BLOCK_VALUES // (_cost(x) * max(len(m.weights) for m in self.members)))
        return slices(len(x), size)

    def _with_levels(self, member: Mixture, x: Floats, rng: Rng) -> Floats:
        """Draws the missing categories first, so that the numbers then agree with them.

        By Bayes's rule, a level's share in a component is multiplied by the factor by which the
        observed cells change the density at its indicator. That is linear discriminant analysis.
        """
        for columns in self.categories:
            if len(rows := np.flatnonzero(np.isnan(x[:, columns.start]))):
                found = member.given(IncompleteRows(x[rows]))
                chosen, shares = found.chosen(rng), member.means[:, columns]
                covs = found.covs_along(chosen, np.eye(x.shape[1])[:, columns])[:, columns]
                odds = np.log(level_probabilities(shares))
                odds -= _at_indicators(shares, member.covs[:, columns, columns])
                means = found.means[np.arange(len(rows)), columns, chosen]
                odds = odds[chosen] + _at_indicators(means, covs)
                x[rows, columns] = rng.multinomial(1, special.softmax(odds, axis=1))
        return x


def fit_ensemble(x: Floats, floors: Floats, categories: list[slice], rng: Rng) -> MixtureEnsemble:
    """Fits one Gaussian, and then a mixture of each size from random rows as its centres."""
    x = training_rows(x, rng)
    data, (n, dim) = IncompleteRows(x), x.shape
    floors = floors + (_ridge(x, floors) if FEWEST_FOR_RIDGE <= n < CROWDED * dim else 0.0)
    gaussian = _first_gaussian(x, floors)
    for _ in range(max(3 * ROUNDS, min(MOST_GAUSSIAN_ROUNDS, BLOCK_VALUES // (n * _cost(x))))):
        gaussian, before = gaussian.em_step(data), gaussian
        if np.abs(np.linalg.slogdet(np.r_[gaussian.covs, before.covs])[1] @ [1, -1]) < 1e-3:
            break
    filled, starts, unseen = gaussian.given(data).means[:, :, 0], [], held_out(n)
    # Best guesses lack the gaps' own spread, which EM would be slow to bring back.
    sizes, axes = np.linalg.eigh(gaussian.covs[0] - np.cov(filled.T, bias=True))
    spread = (axes * np.maximum(sizes, 0)) @ axes.T * data.gaps.mean(0).max()
    largest = min(n // ROWS_IN_COMPONENT, max(MOST_COVARIANCE_ENTRIES // dim**2, 300 // dim))
    for size in SIZES if largest > 1 else ():
        while size > largest:
            size = max(2, size * 2 // 3)
        starts.append(random_start(filled[~unseen], size, floors, rng, spread))
    kept, held = IncompleteRows(x[~unseen]), IncompleteRows(x[unseen])

    def grown(start: Mixture) -> tuple[Mixture, Mixture]:
        judge = start.trained(kept, ROUNDS)
        return judge.trained(data, LAST_ROUNDS), judge

    # The largest go first, so that the threads end together.
    first = gaussian, gaussian.em_step(kept) if n > 1 else gaussian
    members, judges = zip(first, *side_by_side(grown, starts[::-1])[::-1], strict=True)
    odds = _stacking_weights(np.array([judge.given(held).log_density for judge in judges]))
    return MixtureEnsemble(list(members), odds, categories, x, list(judges))


def held_out(n: int) -> np.ndarray:
    return np.arange(n) % HELD_OUT_EVERY == 0


def random_start(
    x: Floats, size: int, floors: Floats, rng: Rng, spread: Floats | float = 0.0
) -> Mixture:
    """Gives each complete row to the nearest of some random ones. `spread` adds to covariances."""
    nearest = (with_ones(x) @ kernel_columns(rng.choice(x, size, replace=False))).argmax(1)
    shares = np.eye(size)[nearest][:, np.unique(nearest)]
    return m_step(x[None], shares, floors, shares.sum(0)[:, None, None] * spread)


def _at_indicators(means: Floats, covs: Floats) -> Floats:
    """Returns Gaussians' log densities at each unit vector, up to a constant for each Gaussian."""
    precisions = np.linalg.inv(covs)
    return (precisions @ means[:, :, None])[:, :, 0] - np.einsum("nll->nl", precisions) / 2


def _first_gaussian(x: Floats, floors: Floats) -> Mixture:
    seen = ~np.isnan(x)
    means = np.nansum(x, 0) / np.maximum(seen.sum(0), 1)
    return m_step(np.where(seen, x, means)[None], np.ones((len(x), 1)), floors)


def _ridge(x: Floats, floors: Floats) -> float:
    """Chooses the added variance under which held-out rows are likeliest."""
    unseen = np.arange(len(x)) % 4 == 0
    kept, held, log_densities = IncompleteRows(x[~unseen]), IncompleteRows(x[unseen]), []
    for ridge in RIDGES:
        gaussian = _first_gaussian(x[~unseen], floors + ridge).trained(kept, ROUNDS)
        log_densities.append(gaussian.given(held).log_density.sum())
    return RIDGES[int(np.argmax(log_densities))]


def _stacking_weights(log_densities: Floats) -> Floats:
    """Weights the members to make held-out rows likely, since a crude one draws off the data."""
    odds = np.full(len(log_densities), 1 / len(log_densities))
    for _ in range(STACKING_ROUNDS):
        odds = special.softmax(log_densities + np.log(odds)[:, None], axis=0).sum(1) + 1 / len(odds)
        odds /= odds.sum()
    return odds


def _cost(x: Floats) -> int:
    """Counts the values that one component holds for an average row."""
    return x.shape[1] + int((np.isnan(x).sum(1) ** 2).mean()) if len(x) else 1


def training_rows(x: Floats, rng: Rng) -> Floats:
    """Picks random rows, whatever their order in the table, with enough of every column."""
    order = rng.permutation(ranked_rows(np.nan_to_num(x, nan=-9.0)))
    seen = ~np.isnan(x)[order]
    most = min(MOST_ROWS, max(2 * x.shape[1], BLOCK_VALUES // _cost(x)))
    wanted = (seen & (seen.cumsum(0, np.int32) <= FEWEST_SEEN)).any(1)
    return x[order[seen.any(1) & (wanted | (np.arange(len(x)) < most))]]
