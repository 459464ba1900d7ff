"""Finds the least change that matches a source to a target: none, a shift, or flows."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt import cluster_model
from driftwell.estimators.adapt.cluster_model import ClusterModel
from driftwell.estimators.adapt.pseudo_labels import target_clusters
from driftwell.estimators.adapt.shares import reweighted_rows, shifted_shares, unshifted_shares
from driftwell.particles.global_moves import differ
from driftwell.particles.kernels import ranked_rows, spreads
from driftwell.particles.moves import ColumnMove, Move, applied
from driftwell.particles.transport import fitted_transport

# The neighbour graph costs the square of this.
MOST_ROWS = 8_192
# With fewer rows than these, and so many a column, a cluster's shape is noise: it shifts,
# and stretches as all clusters do.
FEWEST_TO_RESHAPE, FEWEST_A_COLUMN = 100, 10
# Fewer rows than these would pass any test of equality.
FEWEST_TO_JUDGE = 20
# The look of a target says less about its shares once its mean has drifted by this much variance.
DRIFT = 0.1

Moves = tuple[Move, ...]


class Adaptation(NamedTuple):
    """A fitted map of source rows, whose `kind` is "none", "shift" or "flow".

    `moves` holds one map for each of the `model`'s clusters, or with no model one for all rows.
    `shares` are the classes' estimated shares of the target.
    """

    kind: str
    moves: list[Moves]
    model: ClusterModel | None = None
    shares: np.ndarray | None = None

    def __call__(self, x: Floats, labels: np.ndarray | None) -> Floats:
        """Moves each row with the likeliest cluster of its class. A label of -1 is guessed."""
        if self.model is None:
            return applied(self.moves[0], x)
        logits = self.model.logits(x)
        if labels is not None:
            logits[(labels[:, None] != self.model.classes) & (labels[:, None] >= 0)] = -np.inf
        clusters, moved = logits.argmax(1), x.copy()
        for cluster in np.unique(clusters):
            moved[clusters == cluster] = applied(self.moves[cluster], x[clusters == cluster])
        return moved


def fit_adaptation(
    source: Floats, labels: np.ndarray | None, target: Floats, rng: Rng
) -> Adaptation:
    """Fits the map, class by class if the columns predict the `labels`, which count from 0."""
    own, other = (rng.permutation(ranked_rows(x))[:MOST_ROWS] for x in (source, target))
    if not differ(source[own], target[other], rng):
        shares = None if labels is None else np.bincount(labels) / len(labels)
        return Adaptation("none", [()], None, shares)
    if labels is not None and labels.any():
        # A rare class keeps a row, so that every label has a cluster.
        firsts = np.unique(labels, return_index=True)[1]
        own = np.r_[own, firsts[~np.isin(labels[firsts], labels[own])]]
        units = spreads(source, target)
        model, clusters = cluster_model.fit_cluster_model(source[own], labels[own], units, rng)
        if cluster_model.is_informative(source[own], clusters, labels[own], units):
            return _by_class(model, source[own], clusters, target[other], rng)
    return Adaptation("flow", [fitted_transport(source, target, rng).moves])


def _by_class(
    model: ClusterModel, source: Floats, clusters: np.ndarray, target: Floats, rng: Rng
) -> Adaptation:
    means = cluster_model.cluster_means(source, clusters)
    unshifted = unshifted_shares(model, source, clusters, target)
    shifted, are_clear = shifted_shares(model, target)
    for kind, estimate in (("none", unshifted), ("shift", shifted)):
        # Only whole classes may change their shares: within one, that would be a shift.
        shares = np.bincount(model.classes, estimate)
        odds = (shares / np.bincount(model.classes, model.shares))[model.classes]
        shift = (kind == "shift") * (target.mean(0) - (odds * model.shares) @ means)
        kept = source[reweighted_rows(odds[clusters], rng)]
        if len(kept) >= FEWEST_TO_JUDGE and not differ(kept + shift, target, rng):
            return Adaptation(kind, [(ColumnMove(1.0, shift),)], None, shares)

    if not are_clear:
        z = model.project(target)
        drift = ((z.mean(0) - unshifted @ model.means) ** 2).sum() / (z.var(0).sum() + 1e-300)
        shifted = model.shares + (unshifted - model.shares) / (2 + drift / DRIFT)
    found = target_clusters(model.classes, source, clusters, target, shifted, rng)
    arrivals = np.eye(len(means))[found]
    # The common shift counts as one more row, for a cluster that the target lacks.
    expected = means + target.mean(0) - shifted @ means
    ends = (arrivals.T @ target + expected) / (arrivals.sum(0)[:, None] + 1)
    stretch = _stretch(source - means[clusters], target - ends[found])
    moves: list[Moves] = []
    for cluster, (mean, end) in enumerate(zip(means, ends, strict=True)):
        own, other = source[clusters == cluster], target[found == cluster]
        if min(len(own), len(other)) >= max(FEWEST_TO_RESHAPE, FEWEST_A_COLUMN * len(mean)):
            moves.append(fitted_transport(own, other, rng).moves)
        else:
            moves.append((ColumnMove(stretch, end - stretch * mean),))
    return Adaptation("flow", moves, model, np.bincount(model.classes, arrivals.mean(0)))


def _stretch(own: Floats, other: Floats) -> Floats:
    """Returns each column's ratio of the spreads within clusters, less what chance would give."""
    logs = np.log(spreads(other) / spreads(own)) * (own.std(0) * other.std(0) > 0)
    chance = np.sqrt(2 / len(own) + 2 / len(other))
    return np.exp(logs - logs.clip(-chance, chance))
