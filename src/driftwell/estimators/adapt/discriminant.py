"""A linear discriminant for the source's classes, made to carry over to another domain."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.features import principal_axes
from driftwell.estimators.adapt.weights import between_classes, class_means

# A column is weighted by this power of the share of its variance that the classes explain.
RELEVANCE_POWER = 0.4
# The classes' common covariance is drawn this far towards a sphere. It was chosen on image
# features, where what separates the source's classes best carries over worst.
SHRINKAGE = 0.35


class Discriminant(NamedTuple):
    """Tells k classes apart in the m coordinates (x - origin) @ projection."""

    origin: Floats  # (d,)
    projection: Floats  # (d, m)
    means: Floats  # (k, m)
    cov: Floats  # (m, m)
    shares: Floats  # (k,): each class's share of the source

    def project(self, x: Floats) -> Floats:
        return (x - self.origin) @ self.projection

    def logits(self, x: Floats) -> Floats:
        return class_scores(self.project(x), self.means, self.cov) + np.log(self.shares)


def fit_discriminant(x: Floats, labels: np.ndarray, units: Floats) -> Discriminant:
    origin, shares = x.mean(0), np.bincount(labels) / len(x)
    z = (x - origin) / units
    weights = between_classes(z, labels) ** RELEVANCE_POWER
    projection = (weights / units)[:, None] * principal_axes(z * weights)
    means, cov = means_and_covariance((x - origin) @ projection, labels)
    return Discriminant(origin, projection, means, cov, shares)


def class_scores(x: Floats, means: Floats, cov: Floats, by_angle: bool = False) -> Floats:
    """Scores how near each row is to each mean, by distance or by angle, with shape (n, k)."""
    pulls = np.linalg.solve(cov, means.T)
    squares = (means.T * pulls).sum(0) + 1e-300
    return x @ pulls / np.sqrt(squares) if by_angle else x @ pulls - squares / 2


def means_and_covariance(x: Floats, labels: np.ndarray) -> tuple[Floats, Floats]:
    """Returns the classes' means, and their pooled covariance shrunk towards a sphere."""
    means = class_means(x, labels)
    offsets = x - means[labels]
    cov = offsets.T @ offsets / len(x)
    sphere = SHRINKAGE * np.trace(cov) / len(cov) + 1e-9
    return means, (1 - SHRINKAGE) * cov + sphere * np.eye(len(cov))
