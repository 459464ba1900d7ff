"""Draws several tables, which differ by all that is uncertain, so that Rubin's rules hold.

Each table has a model of its own: its own weights on the rows (Rubin's Bayesian bootstrap), number
of components, starting centres and interactions. Whatever the tables shared would be an error that
their spread does not show. Nor do these models shrink their slopes, as best guesses do.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng, slices
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.ensemble import MixtureEnsemble, random_start
from driftwell.estimators.impute.interactions import Interactions, find_interactions
from driftwell.estimators.impute.mixture import IncompleteRows, Mixture
from driftwell.estimators.impute.piles import Piles

# Further tables take the models in turn.
MOST_MODELS = 25
# Numbers of components, each tried for a few steps of EM with a third of the rows held out.
SIZES, TRIAL_ROUNDS, HELD_OUT_EVERY = (1, 3, 8, 20, 60), 3, 3
# Steps of EM. The last ones average the interactions' slopes, which drawn factors make noisy.
ROUNDS, AVERAGED_ROUNDS = 11, 6
# The blur of an indicator weakens a category's effects, so these models keep this share of it.
BLUR = 0.1
# Candidates for a row's missing factors. A step of EM takes the fewest, and the table that is
# returned takes more as long as candidates times rows times components stay within the bound.
FEWEST_CANDIDATES, MOST_CANDIDATES, MOST_WORK = 3, 16, 2**22
# Candidates are drawn for so many cells at a time, to bound the memory.
CELLS_AT_ONCE = 2**16
# Quantiles take a row's weight as so many copies for each unit.
WEIGHT_STEPS = 8


class TableModel(NamedTuple):
    """A law of rows: once the `interactions` are removed, they follow the mixture `rest`."""

    interactions: Interactions
    rest: MixtureEnsemble
    is_factor: np.ndarray

    def draw(self, x: Floats, start: MixtureEnsemble, rng: Rng) -> Floats:
        """Draws the gaps of x. The Markov chain for missing factors begins at a draw of `start`."""
        if self.is_factor.any():
            x, rows = x.copy(), np.flatnonzero(self._is_tied(x))
            candidates = MOST_WORK // max(len(rows) * len(self.rest.members[0].weights), 1)
            candidates = min(max(candidates, FEWEST_CANDIDATES), MOST_CANDIDATES)
            x[rows] = self.with_factors(x[rows], start.draw(x[rows], rng), candidates, rng)
        return self.completed(x, rng)

    def with_factors(self, x: Floats, last: Floats, candidates: int, rng: Rng) -> Floats:
        """Fills the factors of rows with a response, by a Markov step from the completed `last`.

        The step is iterated importance resampling. Candidates are drawn without regard to the
        responses, and then compete with the last values by the responses' likelihood.
        """
        responses, filled = self.interactions.responses, x.copy()
        lacking = np.flatnonzero(self._is_tied(x))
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
        """Draws the gaps of rows that have all of their factors, or no response."""
        drawn = self.rest.draw(self.interactions.removed(x), rng)
        return np.where(np.isnan(x), self.interactions.restored(drawn), x)

    def _is_tied(self, x: Floats) -> np.ndarray:
        """Tells which rows have a response that depends on a gap."""
        has_response = ~np.isnan(x[:, self.interactions.responses]).all(1)
        return has_response & np.isnan(x[:, self.is_factor]).any(1)


def draw_tables(fit: MixtureEnsemble, tables: Floats, piles: Piles, rng: Rng) -> None:
    """Draws the gaps of `tables` (count, n, d) in place. They all have the same gaps."""
    rows, n = np.flatnonzero(np.isnan(tables[0]).any(1)), len(fit.rows)
    streams = rng.spawn(min(len(tables), MOST_MODELS) if len(rows) else 0)

    def fill(first: int) -> None:
        rng, own = streams[first], tables[first :: len(streams)]
        weights = n * rng.dirichlet(np.ones(n))
        model = _refitted(fit, weights[:, None], rng)
        for table in own:
            table[rows] = model.draw(table[rows], fit, rng)
        repeats = np.round(WEIGHT_STEPS * weights).astype(int)
        piles.match(own, partial(model.draw, start=fit, rng=rng), fit.rows, repeats)

    side_by_side(fill, range(len(streams)))


def _refitted(fit: MixtureEnsemble, weights: Floats, rng: Rng) -> TableModel:
    """Fits a model to the rows with `weights` (n, 1), by EM in which missing factors are drawn."""
    x, seen, dim = fit.rows, ~np.isnan(fit.rows), fit.rows.shape[1]
    is_number = np.ones(dim, bool)
    for columns in fit.categories:
        is_number[columns] = False
    floors = np.where(is_number, 1, BLUR) * fit.members[0].floors
    completed = fit.reweighted(weights).draw(x, rng)
    interactions = find_interactions(completed, seen, weights, is_number, floors)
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
            known = model.with_factors(x, completed, FEWEST_CANDIDATES, rng)
            completed = model.completed(known, rng)
            change = interactions.refitted(completed, seen, weights).slopes - interactions.slopes
            slopes = interactions.slopes + change / max(AVERAGED_ROUNDS + 1 - left, 1)
            interactions = interactions._replace(slopes=slopes)
            data = IncompleteRows(interactions.removed(known))
    # A fit absorbs a row's worth of noise for each column, and as much again by the weights.
    rows = np.average(seen.sum(0), weights=(~seen).sum(0) + 1e-9)
    mixture = mixture._replace(covs=mixture.covs * (1 + min(2 * dim / rows, 1)))
    return model._replace(rest=fit.with_only(mixture))


def _first_mixture(x: Floats, completed: Floats, largest: int, floors: Floats, rng: Rng) -> Mixture:
    """Starts ever larger mixtures from the `completed` rows, while held-out rows of x gain."""
    unseen = rng.permutation(len(x)) % HELD_OUT_EVERY == 1
    kept, held, found, best = IncompleteRows(x[~unseen]), IncompleteRows(x[unseen]), [], -np.inf
    for size in sorted({min(size, largest) for size in SIZES}):
        start = random_start(completed[~unseen], size, floors, rng)._replace(ridge=0.0)
        mixture = start.trained(kept, TRIAL_ROUNDS)
        if (score := mixture.given(held).log_density.sum()) <= best:
            break
        found, best = [mixture], score
    return found[0]
