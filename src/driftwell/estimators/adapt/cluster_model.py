"""Models each class of the source as one or a few Gaussian clusters with a common covariance."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.cluster.vq import kmeans2

from driftwell.core.arrays import Floats, Rng

# A column is weighted by this power of the share of its variance that the classes explain.
RELEVANCE_POWER = 0.4
# The clusters' common covariance is drawn this far towards a sphere. It was chosen on image
# features, where what separates the source's classes best carries over worst.
SHRINKAGE = 0.35
# A wider table is projected on so many principal axes, to bound the time.
MOST_AXES = 256
# Classes are split into this many clusters if that classifies so many more of their rows.
SPLITS, WORTH_SPLITTING, ROWS_IN_CLUSTER = (3, 8), 0.04, 15


class ClusterModel(NamedTuple):
    """A linear discriminant for k clusters, in the m coordinates (x - origin) @ projection."""

    origin: Floats  # (d,)
    projection: Floats  # (d, m)
    means: Floats  # (k, m)
    cov: Floats  # (m, m)
    shares: Floats  # (k,): each cluster's share of the source
    classes: np.ndarray  # (k,): each cluster's class

    def project(self, x: Floats) -> Floats:
        return (x - self.origin) @ self.projection

    def logits(self, x: Floats) -> Floats:
        return discriminants(self.project(x), self.means, self.cov) + np.log(self.shares)

    def memberships(self, x: Floats) -> Floats:
        return special.softmax(self.logits(x), axis=1)


def fit_cluster_model(
    x: Floats, labels: np.ndarray, units: Floats, rng: Rng
) -> tuple[ClusterModel, np.ndarray]:
    """Splits the classes into clusters if that pays. Returns the model and each row's cluster."""
    options = [(fit_discriminant(x, labels, labels, units), labels)]
    for count in SPLITS:
        if (1 - _accuracy(options[-1][0], x, labels)) > WORTH_SPLITTING:
            clusters = _k_means((x - x[0]) / units, labels, count, rng)
            options.append((fit_discriminant(x, clusters, labels, units), clusters))
    # More clusters fit more of the noise, by about the share of the data that their means hold.
    scores = [
        _accuracy(model, x, labels) - WORTH_SPLITTING * rank - model.means.size / len(x) / 4
        for rank, (model, _) in enumerate(options)
    ]
    return options[int(np.argmax(scores))]


def is_informative(x: Floats, clusters: np.ndarray, labels: np.ndarray, units: Floats) -> bool:
    """Whether half of the rows predict the other half's labels. If not, guesses would be noise."""
    fitted, held = np.lexsort((np.arange(len(x)), clusters))[::2], np.ones(len(x), bool)
    held[fitted] = False
    kept = np.unique(clusters[fitted], return_inverse=True)[1]
    model = fit_discriminant(x[fitted], kept, labels[fitted], units)
    logits = model.logits(x[held]) - np.log(model.shares)
    guesses, truth = model.classes[logits.argmax(1)], labels[held]
    chance = np.mean([(truth == guess).mean() for guess in guesses[:256]])
    # Cohen's kappa, against its standard error by chance.
    kappa = ((guesses == truth).mean() - chance) / (1 - chance + 1e-12)
    return bool(kappa > 2.5 / np.sqrt(len(truth) * max(1, 1 / (chance + 1e-12) - 1)))


def discriminants(x: Floats, means: Floats, cov: Floats, by_angle: bool = False) -> Floats:
    """Scores how near each row is to each mean, by distance or by angle, with shape (n, k)."""
    pulls = np.linalg.solve(cov, means.T)
    squares = (means.T * pulls).sum(0) + 1e-300
    return x @ pulls / np.sqrt(squares) if by_angle else x @ pulls - squares / 2


def cluster_means(x: Floats, clusters: np.ndarray) -> Floats:
    members = np.eye(clusters.max() + 1)[clusters]
    return members.T @ x / members.sum(0)[:, None]


def means_and_covariance(x: Floats, clusters: np.ndarray) -> tuple[Floats, Floats]:
    """Returns the clusters' means, and their pooled covariance shrunk towards a sphere."""
    means = cluster_means(x, clusters)
    offsets = x - means[clusters]
    cov = offsets.T @ offsets / len(x)
    sphere = SHRINKAGE * np.trace(cov) / len(cov) + 1e-9
    return means, (1 - SHRINKAGE) * cov + sphere * np.eye(len(cov))


def _accuracy(model: ClusterModel, x: Floats, labels: np.ndarray) -> float:
    return float((model.classes[model.logits(x).argmax(1)] == labels).mean())


def _k_means(x: Floats, labels: np.ndarray, count: int, rng: Rng) -> np.ndarray:
    clusters = labels * count
    for label in range(labels.max() + 1):
        rows = x[labels == label]
        if (parts := min(count, len(rows) // ROWS_IN_CLUSTER)) > 1:
            seeds = np.unique(rng.choice(rows, parts, replace=False), axis=0)
            clusters[labels == label] += kmeans2(rows, seeds, minit="matrix")[1]
    return np.unique(clusters, return_inverse=True)[1]


def fit_discriminant(
    x: Floats, clusters: np.ndarray, labels: np.ndarray, units: Floats
) -> ClusterModel:
    origin, firsts = x.mean(0), np.unique(clusters, return_index=True)[1]
    shares, z = np.bincount(clusters) / len(x), (x - origin) / units
    weights = (shares @ cluster_means(z, clusters) ** 2) ** RELEVANCE_POWER
    axes = np.eye(len(units))
    if len(units) > MOST_AXES:
        # Two passes of subspace iteration find the leading principal axes well enough.
        axes = z[:MOST_AXES].T
        for _ in range(2):
            axes = np.linalg.qr(weights[:, None] * (z.T @ (z @ (weights[:, None] * axes))))[0]
    projection = (weights / units)[:, None] * axes
    means, cov = means_and_covariance((x - origin) @ projection, clusters)
    return ClusterModel(origin, projection, means, cov, shares, labels[firsts])
