"""Gaussian mixtures of many sizes, which together give the law of a row's gaps."""

from typing import NamedTuple

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats, slices
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.mixture import Gapped, Mixture, estimated
from driftwell.estimators.tables.columns import chances
from driftwell.particles.global_moves import quantile_move
from driftwell.particles.kernels import kernel_columns as lifted
from driftwell.particles.kernels import ranked_rows, with_ones
from driftwell.particles.moves import SlicedMove

# Their plain average was within 2% of the best weighting on twelve tables, for best guesses.
SIZES = (3, 5, 8, 12, 18, 27, 40, 60)
ROWS_IN_COMPONENT, MOST_COVARIANCE_ENTRIES = 6, 9_000
# Stopping early keeps the members different, and their components wide.
ROUNDS, LAST_ROUNDS, STACKING_ROUNDS, STRAIGHTENING_ROUNDS = 7, 3, 5, 4
MOST_GAUSSIAN_ROUNDS, BOOTSTRAP_ROUNDS, HELD_OUT_EVERY = 200, 4, 10
# With fewer rows a column than this, exact relations arise by chance, and need a plain ridge.
CROWDED, FEWEST_FOR_RIDGE, RIDGES = 4, 8, (0.0, 0.003, 0.015, 0.06, 0.25)
MOST_ROWS, FEWEST_SEEN = 6_144, 256
# Numbers in one block of the algebra.
BLOCK_VALUES = 2**22


class Ensemble(NamedTuple):
    """`categories` are the indicators' columns. `rows` are those that it was fitted to."""

    members: list[Mixture]
    odds: Floats  # of each member, in draws
    categories: list[slice]
    rows: Floats

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        """Each cell's mean and variance."""
        means, squares = np.zeros((2, *x.shape))

        def fill(rows: slice) -> None:
            data = Gapped(x[rows])
            means[rows], squares[rows] = np.mean([m.given(data).moments() for m in self.members], 0)

        side_by_side(fill, self.blocks(x))
        return means, np.maximum(squares - means**2, 0)

    def drawn(self, x: Floats, axes: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """As `Conditional.drawn`, each row from a random member."""
        x, reach = x.copy(), np.empty((len(x), *axes.shape))
        picks = rng.choice(len(self.members), len(x), p=self.odds)
        for index, member in enumerate(self.members):
            picked = np.flatnonzero(picks == index)
            for rows in (picked[block] for block in self.blocks(x[picked])):
                data = Gapped(self._with_levels(member, x[rows], rng))
                x[rows], reach[rows] = member.given(data).drawn(axes, rng)
        return x, reach

    def bootstrapped(self, rng: np.random.Generator) -> "Ensemble":
        """As it might have been fitted to another sample (Rubin's Bayesian bootstrap)."""
        data = Gapped(self.rows)
        weights = len(self.rows) * rng.dirichlet(np.ones(len(self.rows)))[:, None]
        return self._replace(
            members=[_trained(member, data, BOOTSTRAP_ROUNDS, weights) for member in self.members]
        )

    def straightening(self, piles: dict[int, Floats], rng: np.random.Generator) -> SlicedMove:
        """Takes these columns' laws in the model to those in the table, which has piles in them."""
        dim = self.rows.shape[1]
        none, shape = np.empty((dim, 0)), (max(MOST_ROWS // 3, 8 * MOST_ROWS // dim), dim)
        model, drawn = (self.drawn(x, none, rng)[0] for x in (np.full(shape, np.nan), self.rows))
        table, columns = drawn.copy(), list(piles)
        table[:, columns] = table[:, columns].clip(*np.transpose(list(piles.values())))
        # The table's law includes its gaps, which the move itself changes.
        for _ in range(STRAIGHTENING_ROUNDS):
            move = quantile_move(np.eye(dim)[columns], model, table)
            table = np.where(np.isnan(self.rows), move(drawn), self.rows)
        return move

    def blocks(self, x: Floats) -> list[slice]:
        size = max(1, BLOCK_VALUES // (_cost(x) * max(len(m.weights) for m in self.members)))
        return slices(len(x), size)

    def _with_levels(self, member: Mixture, x: Floats, rng: np.random.Generator) -> Floats:
        """Categories are drawn first, so that the numbers then agree with them."""
        for columns in self.categories:
            if len(rows := np.flatnonzero(np.isnan(x[:, columns.start]))):
                found = member.given(Gapped(x[rows]))
                odds = chances(found.means[np.arange(len(rows)), columns, found.chosen(rng)])
                x[rows, columns] = rng.multinomial(1, odds)
        return x


def fitted_ensemble(
    x: Floats, floors: Floats, categories: list[slice], rng: np.random.Generator
) -> Ensemble:
    x = _training_rows(x, rng)
    data, (n, dim) = Gapped(x), x.shape
    floors = floors + (_ridge(x, floors) if FEWEST_FOR_RIDGE <= n < CROWDED * dim else 0.0)
    gaussian = _first_gaussian(x, floors)
    for _ in range(max(3 * ROUNDS, min(MOST_GAUSSIAN_ROUNDS, BLOCK_VALUES // (n * _cost(x))))):
        gaussian, before = gaussian.improved(data), gaussian
        if np.abs(np.linalg.slogdet(np.r_[gaussian.covs, before.covs])[1] @ [1, -1]) < 1e-3:
            break
    filled, starts = gaussian.given(data).means[:, :, 0], []
    largest = min(n // ROWS_IN_COMPONENT, max(MOST_COVARIANCE_ENTRIES // dim**2, 300 // dim))
    for size in SIZES if largest > 1 else ():
        while size > largest:
            size = max(2, size * 2 // 3)
        nearest = (with_ones(filled) @ lifted(rng.choice(filled, size, replace=False))).argmax(1)
        starts.append(estimated(filled[None], nearest[:, None] == np.unique(nearest), floors))
    unseen = np.arange(n) % HELD_OUT_EVERY == 0
    kept, held = Gapped(x[~unseen]), Gapped(x[unseen])

    def grown(start: Mixture) -> tuple[Mixture, Floats]:
        member = _trained(start, kept, ROUNDS)
        return _trained(member, data, LAST_ROUNDS), member.given(held).log_density

    # The largest go first, so that the threads end together.
    found = [(gaussian, gaussian.given(held).log_density), *side_by_side(grown, starts[::-1])[::-1]]
    members, heights = zip(*found, strict=True)
    return Ensemble(list(members), _stacked(np.array(heights)), categories, x)


def _trained(member: Mixture, data: Gapped, rounds: int, weights: Floats | float = 1.0) -> Mixture:
    for _ in range(rounds):
        member = member.improved(data, weights)
    return member


def _first_gaussian(x: Floats, floors: Floats) -> Mixture:
    seen = ~np.isnan(x)
    means = np.nansum(x, 0) / np.maximum(seen.sum(0), 1)
    return estimated(np.where(seen, x, means)[None], np.ones((len(x), 1)), floors)


def _ridge(x: Floats, floors: Floats) -> float:
    """The added variance under which held-out rows are likeliest."""
    unseen = np.arange(len(x)) % 4 == 0
    kept, held, heights = Gapped(x[~unseen]), Gapped(x[unseen]), []
    for ridge in RIDGES:
        gaussian = _trained(_first_gaussian(x[~unseen], floors + ridge), kept, ROUNDS)
        heights.append(gaussian.given(held).log_density.sum())
    return RIDGES[int(np.argmax(heights))]


def _stacked(heights: Floats) -> Floats:
    """Weights under which held-out rows are likely. A crude member would draw off the data."""
    odds = np.full(len(heights), 1 / len(heights))
    for _ in range(STACKING_ROUNDS):
        odds = special.softmax(heights + np.log(odds)[:, None], axis=0).sum(1) + 1 / len(odds)
        odds /= odds.sum()
    return odds


def _cost(x: Floats) -> int:
    """The numbers that one component needs for a row."""
    return x.shape[1] + int((np.isnan(x).sum(1) ** 2).mean()) if len(x) else 1


def _training_rows(x: Floats, rng: np.random.Generator) -> Floats:
    """A random choice, in an order of its own, with enough values of every column."""
    order = rng.permutation(ranked_rows(np.nan_to_num(x, nan=-9.0)))
    seen = ~np.isnan(x)[order]
    most = min(MOST_ROWS, max(2 * x.shape[1], BLOCK_VALUES // _cost(x)))
    wanted = (seen & (seen.cumsum(0, np.int32) <= FEWEST_SEEN)).any(1)
    return x[order[seen.any(1) & (wanted | (np.arange(len(x)) < most))]]
