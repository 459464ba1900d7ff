"""Estimates the share that each of the source's clusters has in the unlabelled target."""

import numpy as np
from scipy import optimize

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt.cluster_model import ClusterModel, cluster_means

# Clusters stand clearly apart if they leave less than this share of the variance unexplained.
CLEAR = 0.4
# The likelihood of the shares has several peaks, so EM runs from several starts.
MOST_STARTS, SHARE_ROUNDS = 12, 25


def unshifted_shares(
    model: ClusterModel, x: Floats, clusters: np.ndarray, target: Floats
) -> Floats:
    """Assumes that no cluster has moved, and inverts the confusion matrix of the source x."""
    confusion = cluster_means(model.memberships(x), clusters)
    shares = optimize.nnls(confusion.T, model.memberships(target).mean(0))[0]
    return shares / shares.sum()


def shifted_shares(model: ClusterModel, target: Floats) -> tuple[Floats, bool]:
    """Assumes one common shift. Returns the likeliest shares, and whether clusters stand apart."""
    z, count = model.project(target), len(model.shares)
    pulls = np.linalg.solve(model.cov, model.means.T)
    gram, along = model.means @ pulls, (z - z.mean(0)) @ pulls
    starts = [model.memberships(target).mean(0), model.shares]
    starts += [(model.shares + np.eye(count)[k]) / 2 for k in np.argsort(-model.shares)]
    best = -np.inf, model.shares, along
    for shares in starts[:MOST_STARTS]:
        for _ in range(SHARE_ROUNDS):
            # The shift is what makes the means agree, and so follows from the shares.
            middle = gram @ shares
            logits = along + (middle - np.diag(gram) / 2 + np.log(shares + 1e-9))
            logits -= (along @ shares + shares @ middle / 2)[:, None]
            top = logits.max(1, keepdims=True)
            odds = np.exp(logits - top)
            totals = odds.sum(1, keepdims=True)
            shares, before = (odds / totals).mean(0), shares
            if np.abs(shares - before).max() < 1e-3:
                break
        # A later start must do clearly better, since the first needs the smallest shift.
        if (likelihood := (top + np.log(totals)).sum()) > best[0] + 3:
            best = likelihood, shares, logits
    # In coordinates of unit spread that span the clusters' means.
    sizes, axes = np.linalg.eigh(gram)
    kept = sizes > 1e-9 * sizes.max()
    places, centres = (m @ axes[:, kept] / np.sqrt(sizes[kept]) for m in (along, gram))
    unexplained = (places - centres[best[2].argmax(1)]).var(0).sum()
    return best[1], bool(unexplained < CLEAR * places.var(0).sum())


def reweighted_rows(odds: Floats, rng: Rng) -> np.ndarray:
    """Keeps each row with a probability in proportion to its odds, and returns the indices."""
    return np.flatnonzero(rng.random(len(odds)) * odds.max() <= odds)
