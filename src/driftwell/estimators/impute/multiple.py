"""Draws several tables, which differ by all that is uncertain, so that Rubin's rules hold.

Each table has a model of its own: its own weights on the rows (Rubin's Bayesian bootstrap), number
of components, starting centres and interactions. Whatever the tables shared would be an error that
their spread does not show. Nor do these models shrink their slopes, as best guesses do.
"""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng, slices
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.ensemble import MixtureEnsemble, random_start
from driftwell.estimators.impute.interactions import Interactions, find_interactions
from driftwell.estimators.impute.mixture import IncompleteRows, Mixture

# Further tables take the models in turn.
MOST_MODELS = 25
# Numbers of components, each tried for a few steps of EM with a third of the rows held out.
SIZES, TRIAL_ROUNDS, HELD_OUT_EVERY = (1, 3, 8, 20, 60), 3, 3
ROUNDS = 10
RIDGE = 0.0
# The blur of an indicator weakens a category's effects, so these models keep this share of it.
BLUR = 0.1
# Candidates for a row's missing factors: in a step of EM, and for the table that is returned.
CANDIDATES, LAST_CANDIDATES = 3, 16
# Candidates are drawn for so many cells at a time, to bound the memory.
CELLS_AT_ONCE = 2**16


class TableModel(NamedTuple):
    """A law of rows: once the `interactions` are removed, they follow the mixture `rest`."""

    interactions: Interactions
    rest: MixtureEnsemble
    is_factor: np.ndarray

    def with_factors(self, x: Floats, last: Floats, candidates: int, rng: Rng) -> Floats:
        """Fills only the factors' gaps in x, by a Markov step from the completed rows `last`.

        The step is iterated importance resampling. Candidates are drawn without regard to the
        responses, and then compete with the last values by the responses' likelihood.
        """
        responses, filled = self.interactions.responses, x.copy()
        lacking = np.flatnonzero(np.isnan(x[:, self.is_factor]).any(1))
        for block in slices(len(lacking), max(1, CELLS_AT_ONCE // x.shape[1])):
            blind = x[rows := lacking[block]]
            blind[:, responses] = np.nan
            tried = np.r_[last[rows], self.rest.draw(np.tile(blind, (candidates, 1)), rng)]
            tried = np.where(self.is_factor, tried, np.tile(x[rows], (candidates + 1, 1)))
            rest = self.interactions.removed(tried)
            odds = self.rest.log_density(rest)
            rest[:, responses] = np.nan
            odds += rng.gumbel(size=len(odds)) - self.rest.log_density(rest)
            winners = odds.reshape(-1, len(rows)).argmax(0)
            filled[rows] = tried[winners * len(rows) + np.arange(len(rows))]
        return filled

    def completed(self, x: Floats, rng: Rng) -> Floats:
        """Draws the gaps of rows whose factors are known."""
        drawn = self.rest.draw(self.interactions.removed(x), rng)
        return np.where(np.isnan(x), self.interactions.restored(drawn), x)


def draw_tables(fit: MixtureEnsemble, tables: Floats, rng: Rng) -> None:
    """Draws the gaps of `tables` (count, n, d) in place. They all have the same gaps."""
    rows = np.flatnonzero(np.isnan(tables[0]).any(1))
    streams = rng.spawn(min(len(tables), MOST_MODELS) if len(rows) else 0)

    def fill(first: int) -> None:
        rng = streams[first]
        model = _bootstrapped(fit, rng)
        for table in tables[first :: len(streams)]:
            x = table[rows]
            if model.is_factor.any():
                x = model.with_factors(x, fit.draw(x, rng), LAST_CANDIDATES, rng)
            table[rows] = model.completed(x, rng)

    side_by_side(fill, range(len(streams)))


def _bootstrapped(fit: MixtureEnsemble, rng: Rng) -> TableModel:
    """Fits a model to the rows with random weights, by EM in which missing factors are drawn."""
    x, seen, (n, dim) = fit.rows, ~np.isnan(fit.rows), fit.rows.shape
    weights = n * rng.dirichlet(np.ones(n))[:, None]
    is_number = np.ones(dim, bool)
    for columns in fit.categories:
        is_number[columns] = False
    floors = np.where(is_number, 1, BLUR) * fit.members[0].floors
    completed = fit.reweighted(weights, RIDGE).draw(x, rng)
    interactions = find_interactions(completed, seen, is_number, floors)
    is_factor = np.isin(np.arange(dim), interactions.pairs)
    for columns in fit.categories:
        is_factor[columns] = is_factor[columns].any()
    rest = interactions.removed(np.where(is_factor, completed, x))
    largest, data = max(len(member.weights) for member in fit.members), IncompleteRows(rest)
    mixture = _first_mixture(rest, interactions.removed(completed), largest, floors, rng)
    for left in reversed(range(ROUNDS)):
        mixture = mixture.em_step(data, weights)
        model = TableModel(interactions, fit.with_only(mixture), is_factor)
        if left and is_factor.any():
            known = model.with_factors(x, completed, CANDIDATES, rng)
            completed = model.completed(known, rng)
            interactions = interactions.refitted(completed, seen, weights)
            data = IncompleteRows(interactions.removed(known))
    return model


def _first_mixture(x: Floats, completed: Floats, largest: int, floors: Floats, rng: Rng) -> Mixture:
    """Starts ever larger mixtures from the `completed` rows, while held-out rows of x gain."""
    unseen = rng.permutation(len(x)) % HELD_OUT_EVERY == 1
    kept, held, found, best = IncompleteRows(x[~unseen]), IncompleteRows(x[unseen]), [], -np.inf
    for size in sorted({min(size, largest) for size in SIZES}):
        start = random_start(completed[~unseen], size, floors, rng)._replace(ridge=RIDGE)
        mixture = start.trained(kept, TRIAL_ROUNDS)
        if (score := mixture.given(held).log_density.sum()) <= best:
            break
        found, best = [mixture], score
    return found[0]
