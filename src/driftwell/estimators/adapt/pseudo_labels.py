"""Guesses which of the source's clusters each target row belongs to."""

import numpy as np
from scipy import sparse, special
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import normalize

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt import cluster_model
from driftwell.estimators.adapt.cluster_model import ClusterModel, discriminants
from driftwell.estimators.adapt.shares import reweighted_rows
from driftwell.particles.kernels import spreads
from driftwell.particles.transport import fitted_transport

# The constants below were chosen together on image features, and none is sharply tuned.
ROUNDS, NEIGHBOURS, SMOOTHING = 10, 7, 0.6
# Logits are scaled to this spread, since the source's own confidence does not carry over.
SHARPNESS = 2.5
# Rows of embeddings differ in length by chance, so angles tell more than distances.
FEWEST_FOR_ANGLES = 16
# With so many rows a column, neighbours after a transport may label the target. They do so if they
# label this much more of the source rightly, since self-training copes better with a large shift.
ROWS_A_COLUMN, CLEARLY_BETTER, MOST_JUDGED = 30, 0.02, 2_048


def target_clusters(
    classes: np.ndarray,
    source: Floats,
    clusters: np.ndarray,
    target: Floats,
    shares: Floats,
    rng: Rng,
) -> np.ndarray:
    """Returns a cluster for each target row, by self-training or by neighbours after a transport.

    `classes` has each cluster's class, and `shares` its expected share of the target.
    """
    kept = reweighted_rows((shares / np.bincount(clusters))[clusters], rng)
    is_dense = min(len(kept), len(target)) >= ROWS_A_COLUMN * source.shape[1]
    if not is_dense or _are_round(classes, source, clusters):
        return _self_trained(source, clusters, target, shares)
    moved = fitted_transport(source[kept], target, rng)(source)
    units = spreads(target)
    return KNeighborsClassifier(NEIGHBOURS).fit(moved / units, clusters).predict(target / units)


def _are_round(classes: np.ndarray, source: Floats, clusters: np.ndarray) -> bool:
    """Whether self-training finds the source's own labels about as well as its neighbours do."""
    source, clusters = source[:MOST_JUDGED], clusters[:MOST_JUDGED]
    labels, (present, clusters) = classes[clusters], np.unique(clusters, return_inverse=True)
    found = _self_trained(source, clusters, source, np.bincount(clusters) / len(source))
    trained = classes[present][found]
    near = (_neighbour_graph(source / spreads(source)) @ np.eye(labels.max() + 1)[labels]).argmax(1)
    return bool((near == labels).mean() - (trained == labels).mean() < CLEARLY_BETTER)


def _self_trained(
    source: Floats, clusters: np.ndarray, target: Floats, shares: Floats
) -> np.ndarray:
    """Labels the target by a discriminant that learns from ever more of its own guesses.

    The guesses are smoothed over nearest neighbours, and move the clusters' means in turn.
    """
    model = cluster_model.fit_discriminant(source, clusters, clusters, spreads(source, target))
    own, z = model.project(source), model.project(target)
    masses = (shares / model.shares)[clusters] / len(own)
    centre, z = masses @ own, z - z.mean(0)
    z *= np.sqrt(masses @ ((own - centre) ** 2).sum(1) / (z.var(0).sum() + 1e-300))
    z += centre
    by_angle = _suits_angles(model, own, clusters)
    if by_angle:
        own, z = normalize(own), normalize(z)
    anchors, cov = cluster_model.means_and_covariance(own, clusters)
    graph = _neighbour_graph(z)
    # A cluster's mean in the source counts as much as all the target rows that it expects.
    prior = (shares * len(z) + 1)[:, None]
    weights = np.zeros((len(z), len(shares)))
    for done in range(1, ROUNDS + 1):
        means = (weights.T @ z + prior * anchors) / (weights.sum(0)[:, None] + prior)
        logits = discriminants(z, means, cov, by_angle)
        guesses = smooth = special.softmax(SHARPNESS * logits / (logits.std(1).mean() + 1e-300), 1)
        for _ in range(3):
            smooth = (1 - SMOOTHING) * guesses + SMOOTHING * (graph @ smooth)
        weights = smooth**2 / (smooth**2).sum(1, keepdims=True)
        weights *= _surest(smooth, done / ROUNDS)[:, None]
    return smooth.argmax(1)


def _suits_angles(model: ClusterModel, z: Floats, clusters: np.ndarray) -> bool:
    """Whether angles classify the source about as well as distances do."""
    if z.shape[1] < FEWEST_FOR_ANGLES:
        return False
    by_distance, by_angle = (
        (discriminants(z, model.means, model.cov, angles).argmax(1) == clusters).mean()
        for angles in (False, True)
    )
    return bool(by_angle > by_distance - 0.05)


def _surest(guesses: Floats, share: float) -> np.ndarray:
    """Marks that share of each cluster's rows whose guesses are the most confident."""
    labels = guesses.argmax(1)
    order, counts = np.lexsort((-guesses.max(1), labels)), np.bincount(labels)
    ranks = np.argsort(order) - (np.cumsum(counts) - counts)[labels]
    return ranks < share * counts[labels]


def _neighbour_graph(x: Floats) -> sparse.csr_array:
    """Returns the matrix that averages over each row's nearest neighbours, in both directions."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(x) - 1)).fit(x)
    links = sparse.csr_array(search.kneighbors_graph())
    links = links + links.T
    return sparse.diags_array(1 / links.sum(1)) @ links
