"""The least change that makes a source look like a target: none, one shift, or a flow a class."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.estimators.prototypes import Prototypes, cluster_means, prototypes_of
from driftwell.estimators.pseudo_labels import shifted_shares, target_clusters, unshifted_shares
from driftwell.particles.coarse_moves import differ
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.kernels import ranked_rows
from driftwell.particles.moves import Move, ShiftMove, applied
from driftwell.particles.transport import fitted_transport

# The neighbour graph costs the square of this.
MOST_ROWS = 8_192
# With fewer rows than these, and so many a column, a cluster's shape is noise: it only shifts.
FEWEST_TO_RESHAPE, FEWEST_A_COLUMN = 100, 10

Moves = tuple[Move, ...]


class Adaptation(NamedTuple):
    """`moves` holds one map for each of the `model`'s clusters, or with no model one for all.

    `shares` are the classes' estimated shares of the target.
    """

    kind: str
    moves: list[Moves]
    model: Prototypes | None = None
    shares: np.ndarray | None = None

    def __call__(self, x: Floats, labels: np.ndarray | None) -> Floats:
        """A label of -1, or none, is guessed."""
        if self.model is None:
            return applied(self.moves[0], x)
        logits = self.model.logits(self.model.seen(x))
        if labels is not None:
            logits[(labels[:, None] != self.model.classes) & (labels[:, None] >= 0)] = -np.inf
        clusters, moved = logits.argmax(1), x.copy()
        for cluster in np.unique(clusters):
            moved[clusters == cluster] = applied(self.moves[cluster], x[clusters == cluster])
        return moved


def adaptation_of(
    source: Floats, labels: np.ndarray | None, target: Floats, rng: np.random.Generator
) -> Adaptation:
    """`labels` run from 0 without a hole."""
    own, other = (rng.permutation(ranked_rows(x))[:MOST_ROWS] for x in (source, target))
    if labels is None or not labels.any():
        if not differ(source[own], target[other], rng):
            return Adaptation("none", [()])
        return Adaptation("flow", [fitted_transport(source, target, REVERSE_KL, None, rng).moves])
    # A rare class keeps a row, so that every label has a cluster.
    firsts = np.unique(labels, return_index=True)[1]
    own = np.r_[own, firsts[~np.isin(labels[firsts], labels[own])]]
    return _with_labels(source[own], labels[own], target[other], rng)


def _with_labels(
    source: Floats, labels: np.ndarray, target: Floats, rng: np.random.Generator
) -> Adaptation:
    model, clusters = prototypes_of(source, labels, rng)
    members = np.eye(len(model.shares))[clusters]
    means = cluster_means(source, members)

    def explains(shares: Floats, shift: Floats | float) -> bool:
        odds = (shares / model.shares)[clusters]
        kept = source[rng.random(len(source)) * odds.max() <= odds]
        enough = len(kept) >= min(len(source), len(target)) / 5
        return enough and not differ(kept + shift, target, rng)

    unshifted = unshifted_shares(model, source, members, target)
    for shares in (model.shares, unshifted):
        if explains(shares, 0.0):
            return Adaptation("none", [()], None, np.bincount(model.classes, shares))
    shares, are_clear = shifted_shares(model, target)
    if explains(shares, shift := target.mean(0) - shares @ means):
        return Adaptation("shift", [(ShiftMove(shift),)], None, np.bincount(model.classes, shares))

    shares = shares if are_clear else (model.shares + unshifted) / 2
    found = target_clusters(source, clusters, target, shares)
    moves: list[Moves] = []
    for cluster, mean in enumerate(means):
        own, other = source[clusters == cluster], target[found == cluster]
        if min(len(own), len(other)) >= max(FEWEST_TO_RESHAPE, FEWEST_A_COLUMN * len(mean)):
            moves.append(fitted_transport(own, other, REVERSE_KL, None, rng).moves)
        else:
            # The common shift counts as one more row, for a cluster that the target lacks.
            total = (other - mean).sum(0) + target.mean(0) - shares @ means
            moves.append((ShiftMove(total / (len(other) + 1)),))
    counts = np.bincount(model.classes[found], minlength=labels.max() + 1)
    return Adaptation("flow", moves, model, counts / len(target))
