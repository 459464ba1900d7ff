"""Finds the coordinates on which the scales and the centres of many others depend."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.sampling.approximation.hierarchy import features_of
from driftwell.sampling.approximation.whitening import robust_spreads

MOST_SCALE_PARENTS, MOST_CENTRE_PARENTS = 6, 4
# A parent's squared correlations with the children sum to this much more than their noise.
LEAST_SCALE_INFLUENCE, LEAST_CENTRE_INFLUENCE = 0.03, 1.0
# Parents are sought among the coordinates whose variance most exceeds that given all the others.
MOST_CANDIDATES, LEAST_TIE = 64, 1.3


def scale_parents(y: Floats, scores: Floats) -> list[int]:
    """Picks the coordinates with which others' steepness varies, or with which their means bend."""
    ties = np.mean(scores**2, axis=0)
    causes, tame = _largest(ties, LEAST_TIE), _tamed(y)
    steepness = np.log(scores**2 + robust_spreads(scores) ** 2 / 2)
    inputs = np.stack([tame[:, causes], np.abs(tame[:, causes])])
    return _picked(y, causes, inputs, np.stack([steepness, tame]), is_scale=True)


def centre_parents(offsets: Floats, scores: Floats) -> list[int]:
    """Picks the coordinates with which many others move, once their scales are divided out."""
    # A funnel's centre is tied far more tightly than any one coordinate around it.
    ties = offsets.var(0) * np.mean(scores**2, axis=0)
    causes, tame = _largest(ties, 2 * np.median(ties)), _tamed(offsets)
    return _picked(tame, causes, tame[None, :, causes], tame[None], is_scale=False)


def _largest(ties: Floats, least: float) -> np.ndarray:
    return np.argsort(-ties)[: min(MOST_CANDIDATES, (ties > least).sum())]


def _picked(
    y: Floats, causes: np.ndarray, inputs: Floats, effects: Floats, is_scale: bool
) -> list[int]:
    """Picks greedily from `causes`, and takes out of the effects what each pick explains.

    Each test pairs the causes' inputs (n, k) with all coordinates' effects (n, d).
    """
    (tests, n, dim), own = effects.shape, np.arange(len(causes))
    inputs, effects = _unit(inputs), _unit(effects)
    correlations = inputs.mT @ effects
    correlations[:, own, causes] = 0
    least = LEAST_SCALE_INFLUENCE if is_scale else LEAST_CENTRE_INFLUENCE
    least += tests * (dim + 5 * np.sqrt(dim)) / n
    if is_scale and len(causes) >= 16:
        # Where all coordinates are tied alike, as in a random walk, none is a parent.
        least = max(least, 2 * np.median((correlations**2).sum((0, 2))))
    parents: list[int] = []
    explained, is_free = np.zeros((n, 0), np.float32), np.ones(len(causes), bool)
    while len(parents) < min(MOST_SCALE_PARENTS if is_scale else MOST_CENTRE_PARENTS, dim - 1):
        influence = (correlations**2).sum((0, 2)) * is_free
        if not (influence > least).any():
            break
        best = influence.argmax()
        parents.append(int(causes[best]))
        # A parent keeps its own scale, which for a child in a funnel's neck would be wrong.
        is_child = correlations[0, best, causes] ** 2 > LEAST_SCALE_INFLUENCE
        is_free &= (~is_child | (influence > influence[best] / 4)) & (own != best)
        new = _unit(features_of(y[:, parents[-1:]], int(is_scale))[:, 1:])
        new = np.linalg.qr(new - explained @ (explained.T @ new))[0]
        correlations -= (inputs.mT @ new) @ (new.T @ effects)
        correlations[:, own, causes] = correlations[:, :, parents] = 0
        explained = np.c_[explained, new]
    return parents


def _tamed(y: Floats) -> Floats:
    """Shortens the tails, so that no few draws decide a correlation."""
    return np.arcsinh((y - np.median(y[:256], axis=0)) / (2 * robust_spreads(y - y.mean(0))))


def _unit(columns: Floats) -> np.ndarray:
    centred = (columns - columns.mean(-2, keepdims=True)).astype(np.float32)
    return centred / (np.linalg.norm(centred, axis=-2, keepdims=True) + 1e-30)
