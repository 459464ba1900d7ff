"""Fits a `Hierarchy` to draws and their scores."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.sampling.approximation.hierarchy import (
    MOST_LOG_SCALE,
    Hierarchy,
    chained,
    features_of,
)
from driftwell.sampling.approximation.parents import centre_parents, scale_parents
from driftwell.sampling.approximation.whitening import Whitening, fitted_whitening, robust_spreads

# This is the mean log size of a standard normal number.
MEAN_LOG_SIZE = -0.635


def fitted_hierarchy(y: Floats, scores: Floats) -> Hierarchy | None:
    """Fits standardised draws (n, d) and their scores. It returns None if they show no funnel."""
    if not (bent := scale_parents(y, scores)):
        return None
    regressions = _Regressions(y, scores, bent, len(bent))
    if straight := centre_parents(regressions.offsets, regressions.steep):
        regressions = _Regressions(y, scores, bent + straight, len(bent))
    return regressions.refined()


class _Regressions:
    """Lowers the children's Fisher divergence from a Gaussian, in scales and means by turns.

    Where the children are Gaussian given the parents, these regressions have no sampling noise.
    `offsets` and `steep` hold the children's draws and scores in the units of the latest `fit`.
    """

    def __init__(self, y: Floats, scores: Floats, parents: list[int], bent: int) -> None:
        self._y, self._scores, self._parents, self._bent = y, scores, np.array(parents), bent
        self._features = features = features_of(y[:, parents], bent)
        self._is_child = ~np.isin(range(y.shape[1]), parents)
        sets_scale = ~np.isin(range(features.shape[1]), range(1 + bent, 1 + len(parents)))
        self._regression = _regression(features * sets_scale)
        self._whitening = Whitening.diagonal(np.ones(y.shape[1]))
        # Scores give the scales before any centre is known.
        self._fit_means(self._regression @ (MEAN_LOG_SIZE - np.log(np.abs(scores) + 1e-10)))

    def refined(self) -> Hierarchy:
        # For a Gaussian, an offset over its score is the variance. After the first pass, a floor
        # keeps offsets and scores near zero from swaying the regression.
        for floor_share, gain in (1e-6, 1 / 4), (1, 1 / 2):
            floor = floor_share * np.abs(self.offsets * self.steep).mean(0) + 1e-20
            ratios = (self.offsets**2 + floor) / (self.steep**2 + floor)
            self._fit_means(self.fit.log_scales + gain * self._regression @ np.log(ratios))
        self._whitening = fitted_whitening(self.offsets, self.steep, 1e-3)
        self._fit_means(self.fit.log_scales)
        stretching = self.offsets * self.steep + 1
        factors = _slope_factors(self.fit, self._y, self._scores, stretching)
        self._fit_means(self.fit.log_scales * factors[:, None])
        return self.fit

    def _fit_means(self, log_scales: Floats) -> None:
        features, whitening, is_child = self._features, self._whitening, self._is_child
        scales = np.exp((features @ log_scales).clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))
        own, self.steep = self._y * is_child / scales, self._scores * is_child * scales
        # A Newton step from a draw of a Gaussian ends at its mean.
        aims = (own + whitening.colour(whitening.whiten_score(self.steep))) * is_child
        # A funnel's axis cannot move with the parent that narrows it, or the neck would be missed.
        stiffness = np.r_[np.zeros((1, len(is_child))), log_scales[1 : 1 + len(self._parents)] ** 2]
        centres, shifts = _fitted_means(features, stiffness.T + 1e-9, 1 / scales, aims)
        self.offsets = own - features @ centres / scales - features @ shifts
        self.fit = Hierarchy(self._parents, self._bent, centres, log_scales * is_child, shifts)


def _slope_factors(fit: Hierarchy, y: Floats, scores: Floats, stretching: Floats) -> Floats:
    """Returns a factor for each feature of the log scales, which steadies its parent's score most.

    One child at a time underrates the slope where children are tied to each other, as in a random
    walk. `stretching` (n, d) is how the log density changes with each child's log scale.
    """
    bent, count = fit.bent, len(fit.parents)
    own = fit.forward(fit.inverse(y)[0])[2](scores)[:, fit.parents[:bent]]
    part = chained(stretching @ fit.log_scales.T, y[:, fit.parents], bent)[:, :bent]
    weights = 1 / np.maximum(np.abs(own) / (3 * robust_spreads(own)), 1)
    own, part = own * weights, (part - np.median(part, axis=0)) * weights
    factors = (1 - (own * part).sum(0) / ((part**2).sum(0) + 1e-20)).clip(0.5, 3)
    return np.r_[1, factors, np.ones(count - bent), factors, factors]


def _regression(features: Floats) -> Floats:
    return np.linalg.solve(features.T @ features + np.eye(features.shape[1]), features.T)


def _fitted_means(
    features: Floats, stiffness: Floats, weights: Floats, aims: Floats
) -> tuple[Floats, Floats]:
    """Regresses each column of `aims` on the features, and on the straight ones times a weight.

    `stiffness` (d, straight) is the ridge on the latter, as a share of their sums of squares.
    """
    (n, count), (dim, straight) = features.shape, stiffness.shape
    lines = features[:, :straight]

    def moments(weight: Floats, others: Floats) -> Floats:
        products = (lines[:, :, None] * others[:, None]).reshape(n, -1)
        return (weight.T @ products).reshape(dim, straight, -1)

    mixed, plain = moments(weights, features), features.T @ features + np.eye(count)
    own = moments(weights**2, lines) * (1 + stiffness[:, None] * np.eye(straight))
    # The shifts' block is the same for all columns, and is eliminated once.
    inverse, plain_aims = np.linalg.inv(plain), (aims.T @ features)[:, :, None]
    aimed = ((weights * aims).T @ lines)[:, :, None] - mixed @ inverse @ plain_aims
    centres = np.linalg.solve(own - mixed @ inverse @ mixed.mT, aimed)
    shifts = inverse @ (plain_aims - mixed.mT @ centres)
    return np.pad(centres[:, :, 0].T, ((0, count - straight), (0, 0))), shifts[:, :, 0].T
