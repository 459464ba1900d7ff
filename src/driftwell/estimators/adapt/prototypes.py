"""The source's classes, each as one or a few round clusters in a view that is free of units."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.cluster.vq import kmeans2

from driftwell.core.arrays import Array, Floats

# A column counts by a power of the share of its variance that the classes explain. The first
# serves the prototypes, and target labels are guessed under each.
RELEVANCE_POWERS = (0.4, 0.25, 0.55)
# The clusters' common covariance is drawn this far towards a sphere. It was chosen on image
# features, where what separates the source's classes best carries over worst.
SHRINKAGE = 0.35
MOST_VIEWED = 256
# Classes are split into this many clusters if that classifies so many more of their rows.
SPLITS, WORTH_SPLITTING, ROWS_IN_CLUSTER = (3, 8), 0.04, 15


class Prototypes(NamedTuple):
    """k clusters. A row x is seen as (x - origin) @ view."""

    origin: Floats
    view: Floats
    means: Floats  # (k, viewed)
    cov: Floats
    shares: Floats
    classes: np.ndarray  # (k,)

    def seen(self, x: Floats) -> Floats:
        return (x - self.origin) @ self.view

    def logits(self, seen: Floats) -> Floats:
        return discriminants(seen, self.means, np.linalg.inv(self.cov)) + np.log(self.shares)

    def memberships(self, x: Floats) -> Floats:
        return special.softmax(self.logits(self.seen(x)), axis=1)


def prototypes_of(
    x: Floats, labels: np.ndarray, units: Floats, rng: np.random.Generator
) -> tuple[Prototypes, np.ndarray]:
    """Also each row's cluster. `labels` run from 0 without a hole."""
    options = [(fitted_prototypes(x, labels, labels, units), labels)]
    for count in SPLITS:
        if (1 - _accuracy(options[-1][0], x, labels)) > WORTH_SPLITTING:
            clusters = _split((x - x[0]) / units, labels, count, rng)
            options.append((fitted_prototypes(x, clusters, labels, units), clusters))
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
    model = fitted_prototypes(x[fitted], kept, labels[fitted], units)
    logits = model.logits(model.seen(x[held])) - np.log(model.shares)
    guesses, truth = model.classes[logits.argmax(1)], labels[held]
    chance = np.mean([(truth == guess).mean() for guess in guesses[:256]])
    # Cohen's kappa, against its standard error by chance.
    kappa = ((guesses == truth).mean() - chance) / (1 - chance + 1e-12)
    return bool(kappa > 2.5 / np.sqrt(len(truth) * max(1, 1 / (chance + 1e-12) - 1)))


def discriminants(x: Floats, means: Floats, precision: Array, by_angle: bool = False) -> Floats:
    """How near each row is to each mean, by distance or by angle, up to a term for the row."""
    pulls = precision @ means.T
    squares = (means.T * pulls).sum(0) + 1e-300
    return x @ pulls / np.sqrt(squares) if by_angle else x @ pulls - squares / 2


def cluster_means(x: Floats, memberships: Floats) -> Floats:
    return memberships.T @ x / (memberships.sum(0)[:, None] + 1e-300)


def shrunk(cov: Floats) -> Floats:
    sphere = SHRINKAGE * np.trace(cov) / len(cov) + 1e-9
    return (1 - SHRINKAGE) * cov + sphere * np.eye(len(cov))


def _accuracy(model: Prototypes, x: Floats, labels: np.ndarray) -> float:
    return float((model.classes[model.logits(model.seen(x)).argmax(1)] == labels).mean())


def _split(x: Floats, labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    clusters = labels * count
    for label in range(labels.max() + 1):
        rows = x[labels == label]
        if (parts := min(count, len(rows) // ROWS_IN_CLUSTER)) > 1:
            seeds = np.unique(rng.choice(rows, parts, replace=False), axis=0)
            clusters[labels == label] += kmeans2(rows, seeds, minit="matrix")[1]
    return np.unique(clusters, return_inverse=True)[1]


def fitted_prototypes(
    x: Floats,
    clusters: np.ndarray,
    labels: np.ndarray,
    units: Floats,
    power: float = RELEVANCE_POWERS[0],
) -> Prototypes:
    members, origin = np.eye(clusters.max() + 1)[clusters], x.mean(0)
    shares, z = members.mean(0), (x - origin) / units
    weights = (shares @ cluster_means(z, members) ** 2) ** power
    axes = np.eye(len(units))
    if len(units) > MOST_VIEWED:
        # Two passes of subspace iteration find the leading principal axes well enough.
        axes = z[:MOST_VIEWED].T
        for _ in range(2):
            axes = np.linalg.qr(weights[:, None] * (z.T @ (z @ (weights[:, None] * axes))))[0]
    view = (weights / units)[:, None] * axes
    seen = (x - origin) @ view
    means = cluster_means(seen, members)
    offsets = seen - means[clusters]
    classes = labels[members.argmax(0)]
    return Prototypes(origin, view, means, shrunk(offsets.T @ offsets / len(x)), shares, classes)
