"""Holds weighted rows, and turns them into plain samples for the steps that take no weights."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.kernels import ranked_rows

# The neighbour graph costs the square of this.
MOST_DRAWN = 8_192


class Rows(NamedTuple):
    """Rows `x` with positive `weights`, and `labels` that count from 0.

    `draw` indexes a sample by weight. It is in random order, but begins with a row of each class.
    """

    x: Floats
    weights: Floats
    labels: np.ndarray
    draw: np.ndarray

    @classmethod
    def of(cls, x: Floats, weights: Floats, labels: np.ndarray | None, rng: Rng) -> Rows:
        """Draws the sample, in a way that the order of the rows does not change."""
        labels = np.zeros(len(x), int) if labels is None else labels
        order = rng.permutation(ranked_rows(x))
        draw = order[resampled(weights[order], rng)[:MOST_DRAWN]]
        firsts = np.unique(labels[np.r_[draw, order]], return_index=True)[1]
        rest = np.delete(draw, firsts[firsts < len(draw)])
        return cls(x, weights, labels, np.r_[np.r_[draw, order][firsts], rest])

    @property
    def drawn(self) -> Floats:
        return self.x[self.draw]

    @property
    def drawn_labels(self) -> np.ndarray:
        return self.labels[self.draw]

    def unlabelled(self) -> Rows:
        return self._replace(labels=np.zeros_like(self.labels))


def effective_rows(weights: Floats) -> float:
    """Returns Kish's effective sample size."""
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / (weights @ weights))


def resampled(weights: Floats, rng: Rng) -> np.ndarray:
    """Draws as many indices as the weights are worth, systematically and in random order.

    Equal weights give every index once.
    """
    size = round(effective_rows(weights))
    marks = (np.arange(size) + rng.uniform(0.01, 0.99)) / size
    return rng.permutation(np.searchsorted(weights.cumsum() / weights.sum(), marks))


def class_weights(labels: np.ndarray, shares: Floats, weights: Floats | None = None) -> Floats:
    """Rescales the rows' weights so that each class has its share of the total."""
    totals = np.bincount(labels, weights)
    return shares[labels] / totals[labels] * (1.0 if weights is None else weights)


def class_means(x: Floats, labels: np.ndarray) -> Floats:
    members = np.eye(labels.max() + 1)[labels]
    return members.T @ x / members.sum(0)[:, None]


def between_classes(z: Floats, labels: np.ndarray) -> Floats:
    """Returns the variance that the classes explain in each centred column."""
    return np.bincount(labels) / len(z) @ class_means(z, labels) ** 2
