"""A linear map from white noise to a law's shape: scales, and a few stretched axes."""

from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats

# The search for correlated directions begins with this many, and doubles them while most count.
FIRST_RANK = 48
# A draw is an outlier if its squared size is so many times the median one.
OUTLYING = 5.0
TINY = np.finfo(float).tiny


@dataclass(frozen=True, eq=False)
class Whitening:
    """Stands for the matrix diag(scales) (I + axes diag(stretches - 1) axes.T).

    The columns of `axes` (d, k) are orthonormal. A product with it costs d k, and not d².
    """

    scales: Floats
    axes: Floats
    stretches: Floats

    @staticmethod
    def diagonal(scales: Floats) -> Whitening:
        return Whitening(scales, np.zeros((len(scales), 0)), np.zeros(0))

    @staticmethod
    def of_factor(factor: Floats) -> Whitening:
        """Returns the map that gives white noise the covariance factor @ factor.T."""
        scales = np.linalg.norm(factor, axis=1)
        return Whitening(scales, *np.linalg.svd(factor / scales[:, None])[:2])

    def colour(self, z: Floats) -> Floats:
        return self._stretched(z, self.stretches) * self.scales

    def whiten(self, x: Floats) -> Floats:
        return self._stretched(x / self.scales, 1 / self.stretches)

    def whiten_score(self, score: Floats) -> Floats:
        return self._stretched(score * self.scales, self.stretches)

    def scaled(self, factor: float) -> Whitening:
        return Whitening(self.scales * factor, self.axes, self.stretches)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scales).sum() + np.log(self.stretches).sum())

    def _stretched(self, rows: Floats, stretches: Floats) -> Floats:
        return rows + (rows @ self.axes * (stretches - 1)) @ self.axes.T


def fitted_whitening(offsets: Floats, scores: Floats, least_product: float) -> Whitening:
    """Minimises the Fisher divergence from a Gaussian to centred draws (n, d) with these scores.

    The covariance is then the geometric mean of the draws' one and the inverse of the scores' one.
    That is exact for a Gaussian target, wherever the draws lie. Along any direction, the spreads
    of draws and scores count as having at least `least_product`: a flat density has no score.
    """
    # Weights keep that so. These stop a few draws in a neck or a far tail from setting the shape.
    sizes = sum(np.sum((a / robust_spreads(a)) ** 2, axis=1) for a in (offsets, scores))
    weights = np.sqrt(np.minimum(OUTLYING * np.median(sizes) / (sizes + TINY), 1))[:, None]
    offsets, scores = offsets * weights, scores * weights
    spreads, steepness = (np.sqrt(np.mean(a**2, axis=0)) for a in (offsets, scores))
    scales = (spreads + TINY) / np.sqrt(np.maximum(spreads * steepness, least_product))
    x, g = (a / np.sqrt(len(offsets)) for a in (offsets / scales, scores * scales))
    basis = _correlated_directions(x, g)
    # Triangular factors keep the digits that covariances would lose on a thin ridge.
    own, steep = (np.linalg.qr(a @ basis, mode="r") for a in (x, g))
    turn, products, _ = np.linalg.svd(own @ steep.T)
    axes, stretches, _ = np.linalg.svd(own.T @ turn / np.sqrt(products.clip(least_product)))
    return Whitening(scales, basis @ axes, stretches)


def robust_spreads(columns: Floats) -> Floats:
    """Estimates each column's root mean square from the median size of its first entries."""
    sizes = np.abs(columns[:256])
    typical = np.where((middle := np.median(sizes, axis=0)) > 0, middle / 0.6745, sizes.max(0))
    return np.where(typical > 0, typical, 1)


def _correlated_directions(x: Floats, g: Floats) -> Floats:
    """Returns the eigenvectors of x.T x - g.T g that stand out from its sampling noise."""
    n, dim = x.shape
    rank, most = FIRST_RANK, min(dim, n // 2)
    while True:
        rank = min(rank, most)
        basis = np.eye(dim) if rank == dim else np.r_[x[: rank // 2], g[rank // 2 : rank]].T
        for _ in range(0 if rank == dim else 2):
            basis = np.linalg.qr(x.T @ (x @ basis) - g.T @ (g @ basis))[0]
        own, steep = x @ basis, g @ basis
        gaps, turn = np.linalg.eigh(own.T @ own - steep.T @ steep)
        counts = np.abs(gaps) > 2 * np.sqrt(dim / n)
        # Among many strong correlations, even the weak ones matter.
        if rank == dim and counts.mean() >= 0.75:
            return basis
        if rank == most or counts.mean() < 0.75:
            return basis @ turn[:, counts]
        rank *= 2
