"""Measures how much of a target a reweighted source can supply, and finds those weights."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.features import KernelFeatures, Ridge, fit_ridge, kernel_features

# A part of the target that would need larger weights than this counts as uncovered.
MOST_WEIGHT = 8


class Overlap(NamedTuple):
    """A classifier of target rows against source rows, with its held-out scores of each."""

    features: KernelFeatures
    classifier: Ridge
    own: Floats
    other: Floats

    @property
    def uncovered(self) -> float:
        return uncovered_share(self.own, self.other)

    def scores(self, x: Floats) -> Floats:
        blocks = np.array_split(x, len(x) // 16_384 + 1)
        return np.concatenate([self.classifier(self.features(block))[:, 0] for block in blocks])

    def ratios(self, scores: Floats) -> Floats:
        """Estimates the target's density over the source's, by isotonic regression on scores."""
        pooled = np.r_[self.own, self.other]
        order = np.argsort(pooled)
        fit = optimize.isotonic_regression(order >= len(self.own))
        # Half a row of each set keeps every ratio positive and finite.
        others = fit.x[fit.blocks[:-1]] * fit.weights
        odds = (others + 0.5) / (fit.weights - others + 0.5) * len(self.own) / len(self.other)
        middles = pooled[order][(fit.blocks[:-1] + fit.blocks[1:] - 1) // 2]
        # Ionides' truncation bounds the variance at little cost in bias.
        return np.interp(scores, middles, np.maximum.accumulate(odds)).clip(0, len(self.own) ** 0.5)


def fit_overlap(source: Floats, target: Floats) -> Overlap:
    features, pooled = kernel_features(source, target), np.r_[source, target]
    is_target = np.arange(len(pooled)) >= len(source)
    classifier = fit_ridge(features(pooled), is_target[:, None].astype(float))
    scores = classifier.held_out[:, 0]
    return Overlap(features, classifier, scores[~is_target], scores[is_target])


def uncovered_if_normal(size: float) -> float:
    """Returns the uncovered share for two normal laws at that squared Mahalanobis distance."""
    half, cut = np.sqrt(size) / 2, np.log(MOST_WEIGHT) / np.sqrt(size)
    return float(special.ndtr(half - cut) - MOST_WEIGHT * special.ndtr(-half - cut))


def uncovered_share(own: Floats, other: Floats) -> float:
    """Returns the share of the target's scores that no weights up to `MOST_WEIGHT` can supply."""
    cuts = np.sort(other)
    wanted = 1 - np.searchsorted(cuts, cuts) / len(other)
    found = 1 - np.searchsorted(np.sort(own), cuts) / len(own)
    # A row or so may be lacking by chance, but few rows are no reason to call a target covered.
    chance = min(MOST_WEIGHT / len(own), 0.2)
    return max(0.0, float((wanted - MOST_WEIGHT * found).max() - chance))
