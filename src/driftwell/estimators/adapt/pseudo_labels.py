"""Guesses the class of each target row, by self-training a linear discriminant."""

import numpy as np
from scipy import sparse, special
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.discriminant import (
    Discriminant,
    class_scores,
    fit_discriminant,
    means_and_covariance,
)
from driftwell.estimators.adapt.weights import class_weights
from driftwell.particles.kernels import spreads

# The constants below were chosen together on image features, and none is sharply tuned.
ROUNDS, NEIGHBOURS, SMOOTHING = 10, 7, 0.6
# Logits are scaled to this spread, since the source's own confidence does not carry over.
SHARPNESS = 2.5
# Rows of embeddings differ in length by chance, so angles tell more than distances.
FEWEST_FOR_ANGLES = 16


def self_trained(source: Floats, labels: np.ndarray, target: Floats, shares: Floats) -> np.ndarray:
    """Labels the target by a discriminant that learns from ever more of its own guesses.

    The guesses are smoothed over nearest neighbours, and move the classes' means in turn.
    `shares` are the classes' expected shares of the target.
    """
    model = fit_discriminant(source, labels, spreads(source, target))
    own, z = model.project(source), model.project(target)
    masses = class_weights(labels, shares)
    centre, z = masses @ own, z - z.mean(0)
    z *= np.sqrt(masses @ ((own - centre) ** 2).sum(1) / (z.var(0).sum() + 1e-300))
    z += centre
    by_angle = _suits_angles(model, own, labels)
    if by_angle:
        own, z = normalize(own), normalize(z)
    anchors, cov = means_and_covariance(own, labels)
    graph = neighbour_graph(z)
    # A class's mean in the source counts as much as all the target rows that it expects.
    prior = (shares * len(z) + 1)[:, None]
    weights = np.zeros((len(z), len(shares)))
    for done in range(1, ROUNDS + 1):
        means = (weights.T @ z + prior * anchors) / (weights.sum(0)[:, None] + prior)
        logits = class_scores(z, means, cov, by_angle)
        scaled = SHARPNESS * logits / (logits.std(1).mean() + 1e-300)
        smooth = smoothed(graph, special.softmax(scaled, 1))
        weights = smooth**2 / (smooth**2).sum(1, keepdims=True)
        weights *= _surest(smooth, done / ROUNDS)[:, None]
    return smooth.argmax(1)


def neighbour_graph(x: Floats) -> sparse.csr_array:
    """Returns the matrix that averages over each row's nearest neighbours, in both directions."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(x) - 1)).fit(x)
    links = sparse.csr_array(search.kneighbors_graph())
    links = links + links.T
    return sparse.diags_array(1 / links.sum(1)) @ links


def smoothed(graph: sparse.csr_array, guesses: Floats) -> Floats:
    """Spreads each row's class probabilities over its neighbours."""
    smooth = guesses
    for _ in range(3):
        smooth = (1 - SMOOTHING) * guesses + SMOOTHING * (graph @ smooth)
    return smooth


def _suits_angles(model: Discriminant, z: Floats, labels: np.ndarray) -> bool:
    """Whether angles classify the source about as well as distances do."""
    if z.shape[1] < FEWEST_FOR_ANGLES:
        return False
    by_distance, by_angle = (
        (class_scores(z, model.means, model.cov, angles).argmax(1) == labels).mean()
        for angles in (False, True)
    )
    return bool(by_angle > by_distance - 0.05)


def _surest(guesses: Floats, share: float) -> np.ndarray:
    """Marks that share of each class's rows whose guesses are the most confident."""
    labels = guesses.argmax(1)
    order, counts = np.lexsort((-guesses.max(1), labels)), np.bincount(labels)
    ranks = np.argsort(order) - (np.cumsum(counts) - counts)[labels]
    return ranks < share * counts[labels]
