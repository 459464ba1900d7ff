"""Guesses which of the source's clusters each target row belongs to."""

import numpy as np
from scipy import optimize, sparse, special
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.prototypes import (
    RELEVANCE_POWERS,
    Prototypes,
    cluster_means,
    discriminants,
    fitted_prototypes,
    shrunk,
)
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.kernels import spreads
from driftwell.particles.transport import fitted_transport

# The constants below were chosen together on image features, and none is sharply tuned.
ROUNDS, NEIGHBOURS, SMOOTHING = 10, 7, 0.6
# A cluster's mean in the target is held back by its source mean, with this weight.
LOYALTY = 1.0
# Logits are scaled to this spread, since the source's own confidence does not carry over.
SHARPNESS = 2.5
# Rows of embeddings differ in length by chance, so angles tell more than distances.
FEWEST_FOR_ANGLES = 16
# Clusters stand clearly apart if they leave less than this share of the variance unexplained.
CLEAR = 0.4
MOST_STARTS, SHARE_ROUNDS = 12, 25
# With so many rows a column, neighbours after a transport may label the target. They do so if they
# label this much more of the source rightly, since self-training copes better with a large shift.
ROWS_A_COLUMN, CLEARLY_BETTER, MOST_JUDGED = 30, 0.02, 2_048


def unshifted_shares(model: Prototypes, source: Floats, members: Floats, target: Floats) -> Floats:
    """The clusters' shares of the target, if no cluster has moved, whatever their shapes."""
    confusion = cluster_means(model.memberships(source), members)
    shares = optimize.nnls(confusion.T, model.memberships(target).mean(0))[0]
    return shares / shares.sum()


def shifted_shares(model: Prototypes, target: Floats) -> tuple[Floats, bool]:
    """The likeliest shares if all clusters moved alike, and whether they stand clearly apart."""
    seen, count = model.seen(target), len(model.shares)
    pulls = np.linalg.solve(model.cov, model.means.T)
    gram, along = model.means @ pulls, (seen - seen.mean(0)) @ pulls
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


def reweighted_rows(odds: Floats, rng: np.random.Generator) -> np.ndarray:
    """Indices of as many rows as can be kept with these relative odds."""
    return np.flatnonzero(rng.random(len(odds)) * odds.max() <= odds)


def target_clusters(
    classes: np.ndarray,
    source: Floats,
    clusters: np.ndarray,
    target: Floats,
    shares: Floats,
    rng: np.random.Generator,
) -> np.ndarray:
    """`classes` are the clusters', and `shares` those that the target is expected to have."""
    kept = reweighted_rows((shares / np.bincount(clusters))[clusters], rng)
    is_dense = min(len(kept), len(target)) >= ROWS_A_COLUMN * source.shape[1]
    if not is_dense or _are_round(classes, source, clusters):
        return _voted(source, clusters, target, shares)
    moved, units = (
        fitted_transport(source[kept], target, REVERSE_KL, None, rng)(source),
        spreads(target),
    )
    return KNeighborsClassifier(NEIGHBOURS).fit(moved / units, clusters).predict(target / units)


def _are_round(classes: np.ndarray, source: Floats, clusters: np.ndarray) -> bool:
    """Whether self-training finds the source's own labels about as well as its neighbours do."""
    source, clusters = source[:MOST_JUDGED], clusters[:MOST_JUDGED]
    labels, (present, clusters) = classes[clusters], np.unique(clusters, return_inverse=True)
    trained = classes[present][
        _voted(source, clusters, source, np.bincount(clusters) / len(source))
    ]
    near = (_neighbour_graph(source / spreads(source)) @ np.eye(labels.max() + 1)[labels]).argmax(1)
    return bool((near == labels).mean() - (trained == labels).mean() < CLEARLY_BETTER)


def _voted(source: Floats, clusters: np.ndarray, target: Floats, shares: Floats) -> np.ndarray:
    units, votes = spreads(source, target), np.zeros((len(target), len(shares)))
    for power in RELEVANCE_POWERS:
        model = fitted_prototypes(source, clusters, clusters, units, power)
        votes += _self_trained(model, source, clusters, target, shares)
    return votes.argmax(1)


def _self_trained(
    model: Prototypes, source: Floats, clusters: np.ndarray, target: Floats, shares: Floats
) -> Floats:
    """Learns from ever more of its own guesses, which it smooths over nearest neighbours."""
    own, seen = model.seen(source), model.seen(target)
    masses = (shares / model.shares)[clusters] / len(own)
    centre, seen = masses @ own, seen - seen.mean(0)
    seen *= np.sqrt(masses @ ((own - centre) ** 2).sum(1) / (seen.var(0).sum() + 1e-300))
    seen += centre
    by_angle = _angles_serve(model, own, clusters)
    if by_angle:
        own, seen = _directions(own), _directions(seen)
    anchors = cluster_means(own, np.eye(len(shares))[clusters])
    offsets = own - anchors[clusters]
    cov, graph = offsets.T @ offsets / len(own), _neighbour_graph(seen)
    precision, loyalty = np.linalg.inv(shrunk(cov)), LOYALTY * (shares * len(seen) + 1)[:, None]
    heeded = np.zeros((len(seen), len(shares)))
    for done in range(1, ROUNDS + 1):
        means = (heeded.T @ seen + loyalty * anchors) / (heeded.sum(0)[:, None] + loyalty)
        logits = discriminants(seen, means, precision, by_angle)
        guesses = smooth = special.softmax(SHARPNESS * logits / (logits.std(1).mean() + 1e-300), 1)
        for _ in range(3):
            smooth = (1 - SMOOTHING) * guesses + SMOOTHING * (graph @ smooth)
        heeded = smooth**2 / (smooth**2).sum(1, keepdims=True)
        heeded *= _surest(smooth, done / ROUNDS)[:, None]
    return smooth


def _directions(x: Floats) -> Floats:
    return x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-300)


def _angles_serve(model: Prototypes, seen: Floats, clusters: np.ndarray) -> bool:
    if seen.shape[1] < FEWEST_FOR_ANGLES:
        return False
    precision = np.linalg.inv(model.cov)
    by_distance, by_angle = (
        (discriminants(seen, model.means, precision, angles).argmax(1) == clusters).mean()
        for angles in (False, True)
    )
    return bool(by_angle > by_distance - 0.05)


def _surest(guesses: Floats, share: float) -> np.ndarray:
    """That share of each cluster's rows."""
    labels = guesses.argmax(1)
    order, counts = np.lexsort((-guesses.max(1), labels)), np.bincount(labels)
    ranks = np.argsort(order) - (np.cumsum(counts) - counts)[labels]
    return ranks < share * counts[labels]


def _neighbour_graph(x: Floats) -> sparse.csr_array:
    """Averages over the rows that are among each other's nearest, either way round."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(x) - 1)).fit(x)
    links = sparse.csr_array(search.kneighbors_graph())
    links = links + links.T
    return sparse.diags_array(1 / links.sum(1)) @ links
