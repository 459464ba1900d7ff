"""Corrects best guesses by extremely randomised trees, which follow steps and rules.

A column's trees predict it from the other columns, as the mixtures have filled them. A guess moves
towards theirs by the ratio of the two precisions, so a cell that the mixtures know exactly stays.
Held-out rows then say how much of that move pays, which on a smooth table is little.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from driftwell.core.arrays import Floats, Rng, slices
from driftwell.core.threads import side_by_side
from driftwell.estimators.impute.ensemble import BLOCK_VALUES, MixtureEnsemble, held_out

# Half of the trees never see the held-out rows. The last two bound the memory and the time.
TREES, FEWEST_IN_LEAF, MOST_LEAVES, MOST_TRIED_COLUMNS = 24, 3, 1_000, 48
FEWEST_ROWS, PASSES = 50, 3
# Each held-out row is tried so many times at most, with other columns hidden each time.
MOST_TRIALS = 12
# The prior precision of the table's `trust` around 1, and of each column's around the table's.
PRIOR = 4.0
# A combination of columns with less variance than this is an exact relation, such as a total.
EXACT = 1e-3
# At this squared distance out of range times variance, in standard units, a guess counts half.
WILD = 4.0


class Forest(NamedTuple):
    """Predicts the encoded columns at `place`, with the mean squared `error` on held-out rows."""

    place: slice
    trees: list[ExtraTreeRegressor]
    ends: tuple[float, float]
    error: float = 0.0
    trust: float = 1.0

    def predicted(self, filled: Floats) -> Floats:
        others = _others(filled, self.place)
        total = sum(tree.predict(others, check_input=False) for tree in self.trees)
        return np.reshape(total, (len(filled), -1)) / len(self.trees)

    def moves(self, moments: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        """Returns the change of the mixtures' means, and the trees' weight (n, 1) in each row."""
        means, variances = moments[:, :, self.place]
        own = variances.mean(1, keepdims=True)
        shares = np.minimum(self.trust * own / (own + self.error), 1)
        # Trees cannot extrapolate, so they leave a guess that is clearly out of range. Unless it is
        # far out on a loose relation, for then an outlier in the row has thrown it there.
        beyond = ((means - means.clip(*self.ends)) ** 2).mean(1, keepdims=True)
        shares = np.where(beyond <= own, shares, beyond * own / (beyond * own + WILD))
        return shares * (predicted - means), shares


def corrected(fit: MixtureEnsemble, forests: list[Forest], x: Floats, moments: Floats) -> Floats:
    """Returns the means and variances (2, n, d) of the rows x, with the forests' corrections."""
    moves, variances = np.zeros_like(x), moments[1].copy()

    def correct(forest: Forest, filled: Floats, weight: float) -> None:
        if len(rows := np.flatnonzero(np.isnan(x[:, forest.place.start]))):
            cells, own = (rows, forest.place), moments[:, rows]
            move, shares = forest.moves(own, forest.predicted(filled[rows]))
            moves[cells] += weight * (move - moves[cells])
            variances[cells] = own[1, :, forest.place]
            variances[cells] += shares * (forest.error - variances[cells]).clip(max=0)

    # A later pass sees the row's other gaps as corrected, and the passes are averaged.
    for done in range(1, PASSES + 1):
        side_by_side(partial(correct, filled=moments[0] + moves, weight=1 / done), forests)
    sizes, axes = np.linalg.eigh(fit.members[0].covs[0])
    if (is_exact := sizes < EXACT).any():
        # Each column has moved alone, so take back the part that breaks a relation between them.
        axes, slack = axes[:, is_exact], np.diag(sizes[is_exact])
        for rows in slices(len(x), max(1, BLOCK_VALUES // axes.size)):
            room = (moments[1, rows] * np.isnan(x[rows]))[:, :, None] * axes
            breach = np.linalg.solve(axes.T @ room + slack, (moves[rows] @ axes)[:, :, None])
            moves[rows] -= (room @ breach)[:, :, 0]
    return np.array([moments[0] + moves, variances])


def fit_forests(fit: MixtureEnsemble, places: list[slice], rng: Rng) -> list[Forest]:
    """Grows and weighs a forest for each of the `places` with gaps, or for all if none has any."""
    x, unseen = fit.rows, held_out(len(fit.rows))
    seen, dim = ~np.isnan(x), x.shape[1]
    places = [
        place
        for place in [place for place in places if not seen[:, place].all()] or places
        if seen[~unseen, place.start].sum() >= FEWEST_ROWS
        and seen[unseen, place.start].any()
        and place.stop - place.start < dim
    ]
    if not places:
        return []
    trials = np.array([x[unseen]] * min(len(places), MOST_TRIALS))
    for index, place in enumerate(places):
        trials[index % len(trials), :, place] = np.nan
    judged = fit._replace(members=fit.judges).moments(trials.reshape(-1, dim))
    tried = np.reshape(judged, (2, *trials.shape))
    filled, seeds = fit.moments(x)[0], rng.integers(2**31, size=len(places))

    def grow(index: int) -> tuple[Forest, float, float]:
        """Returns a forest, and the score and the information of its `trust`."""
        place, state = places[index], np.random.RandomState(seeds[index])
        rows = seen[:, place.start]
        ends = x[rows, place].min(), x[rows, place].max()
        forest = Forest(place, _trees(filled[rows & ~unseen], place, state), ends)
        moments = tried[:, index % len(trials), rows[unseen]]
        truth, guess = x[rows & unseen, place], moments[0, :, place]
        predicted = forest.predicted(moments[0])
        forest = forest._replace(error=((predicted - truth) ** 2).mean() + 1e-9)
        moves, sure = (forest._replace(trust=t).moves(moments, predicted)[0] for t in (1.0, 0.0))
        moves, guess = moves - sure, guess + sure
        noise = ((truth - guess) ** 2).mean() + 1e-9
        forest.trees.extend(_trees(filled[rows], place, state))
        return forest, (moves * (truth - guess)).sum() / noise, (moves**2).sum() / noise

    forests, *found = zip(*side_by_side(grow, range(len(places))), strict=True)
    scores, informations = np.array(found)
    weights = PRIOR / (informations + PRIOR)
    common = (weights @ scores + PRIOR) / (weights @ informations + PRIOR)
    trusts = (scores + PRIOR * common) / (informations + PRIOR)
    return [f._replace(trust=t) for f, t in zip(forests, trusts.clip(0), strict=True)]


def _trees(rows: Floats, place: slice, state: np.random.RandomState) -> list[ExtraTreeRegressor]:
    # Targets are rounded too, so that a change of units cannot break a tie between splits.
    others, targets = _others(rows, place), rows[:, place].astype(np.float32)
    settings = {
        "min_samples_leaf": max(FEWEST_IN_LEAF, len(rows) // MOST_LEAVES),
        "max_features": min(others.shape[1], MOST_TRIED_COLUMNS),
        "random_state": state,
    }
    return [
        ExtraTreeRegressor(**settings).fit(others, targets, check_input=False)
        for _ in range(TREES // 2)
    ]


def _others(rows: Floats, place: slice) -> np.ndarray:
    return np.ascontiguousarray(np.delete(rows, place, 1), np.float32)
