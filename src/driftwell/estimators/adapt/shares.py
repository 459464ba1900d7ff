"""Estimates the classes' shares of the unlabelled target, with 95% bounds.

Which estimator is right depends on how the target was selected, which no test can settle. So the
bounds span those of every estimator that could be right.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import optimize
from sklearn.linear_model import LogisticRegression

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.features import fit_ridge
from driftwell.particles.kernels import spreads

NORMAL_QUANTILE, MOST_ROWS = 1.96, 2_048
# Beyond the source, a classifier's probabilities are taken to be off by this share of their spread.
EXTRAPOLATION = 0.5


class Shares(NamedTuple):
    """An `estimate` (k,) of each class's share, between the two `bounds` (k, 2)."""

    estimate: Floats
    bounds: Floats

    @classmethod
    def around(cls, estimate: Floats, errors: Floats | float) -> Shares:
        """Builds the bounds from standard errors."""
        reach = np.outer(errors, [-NORMAL_QUANTILE, NORMAL_QUANTILE])
        return cls(estimate, (estimate[:, None] + reach).clip(0, 1))

    def allows(self, shares: Floats) -> bool:
        """Whether the bounds take in all of those shares."""
        return bool(((self.bounds[:, 0] <= shares) & (shares <= self.bounds[:, 1])).all())

    def spanning(self, *rivals: Shares) -> Shares:
        """Widens the bounds to take in those of the rivals."""
        ends = np.hstack([self.bounds, *(rival.bounds for rival in rivals)])
        return Shares(self.estimate, np.c_[ends.min(1), ends.max(1)])


class Predictions(NamedTuple):
    """Holds the class probabilities of the source's rows, each held out, and of the target's.

    `members` (n, k) marks each source row's true class.
    """

    members: Floats
    own: Floats
    other: Floats

    def accuracy(self) -> float:
        return float((self.own.argmax(1) == self.members.argmax(1)).mean())

    def are_informative(self) -> bool:
        """Whether the probabilities follow the true classes by more than chance."""
        products = ((self.own - self.own.mean(0)) * (self.members - self.members.mean(0))).sum(1)
        return bool(products.sum() > 2.5 * np.sqrt(products @ products))

    def if_classes_were_selected(self) -> Shares:
        """Assumes that each class looks as it did, and inverts the soft confusion matrix."""
        counts = self.members.sum(0)
        confusion = self.own.T @ self.members / counts
        shares = simplex_least_squares(confusion, self.other.mean(0))
        misses = (self.own - self.members @ confusion.T) * (self.members @ (shares / counts))[
            :, None
        ]
        spread = (self.other - self.other.mean(0)) / len(self.other)
        inverse = np.linalg.inv(confusion + 1e-6 * np.eye(len(counts)))
        variances = ((np.r_[misses, spread] @ inverse.T) ** 2).sum(0)
        return Shares.around(shares, np.sqrt(variances + len(self.other) ** -2.0))

    def if_rows_were_selected(self, ratios: Floats, uncovered: float) -> Shares:
        """Assumes that a row's columns say of its class what they did.

        The mean probability is corrected by the source's errors, weighted by the density `ratios`.
        """
        misses = (self.members - self.own) * (ratios / ratios.sum())[:, None]
        shares = (self.other.mean(0) + (1 - uncovered) * misses.sum(0)).clip(1e-9, 1)
        shares /= shares.sum()
        variances = (misses**2).sum(0) + shares * (1 - shares) / len(self.other)
        variances += (EXTRAPOLATION * uncovered) ** 2 * shares * (1 - shares)
        return Shares.around(shares, np.sqrt(variances + len(self.other) ** -2.0))


def predict_classes(own: Floats, labels: np.ndarray, other: Floats) -> Predictions:
    """Regresses the classes on the source's features, and makes probabilities of the scores."""
    members = np.eye(labels.max() + 1)[labels]
    if not labels.any():
        return Predictions(members, members, np.ones((len(other), 1)))
    ridge = fit_ridge(own, members)
    scores = [part / spreads(ridge.held_out) for part in (ridge.held_out, ridge(other))]
    with warnings.catch_warnings(action="ignore"):  # a rough fit will do, with rare classes too
        logistic = LogisticRegression(C=10 / members.shape[1], max_iter=30, tol=1e-3)
        logistic.fit(scores[0][:MOST_ROWS], labels[:MOST_ROWS])
    return Predictions(members, *map(logistic.predict_proba, scores))


def simplex_least_squares(matrix: Floats, wanted: Floats) -> Floats:
    """Minimises |matrix @ shares - wanted| over shares that are not negative and sum to one."""
    heavy = 1e3 * np.abs(matrix).max() + 1e-9
    rows = np.r_[matrix, np.full((1, matrix.shape[1]), heavy)]
    shares = optimize.nnls(rows, np.r_[wanted, heavy], maxiter=30 * matrix.shape[1])[0]
    return shares / shares.sum()
