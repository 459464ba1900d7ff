"""The frame at rest in which a law has mean zero and unit covariance."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.distributions.domains import Domain
from driftwell.matching.frame import AffineMap, MovingFrame
from driftwell.matching.paths.points import WeightedPoints

# Tails are heavy if they make the spread this many times the bulk's, which ends this far out.
HEAVY, BULK_REACH = 3.0, 5.0


def whitening_frame(x: Floats, domain: Domain | None, before: AffineMap | None) -> MovingFrame:
    """Whitens points x of shape (k, n, d), and turns as little as possible from `before`.

    If it must respect the boundary of a `domain`, the frame only shifts and stretches the axes.
    """
    mean, widths = x.mean(1), x.std(1)
    if domain and not domain.is_whole_space:
        # Once the law fills a circle, its mean says nothing and the frame stays put.
        radii = domain.period / (2 * np.pi)
        filled = domain.wraps & (widths > radii)
        mean = np.where(filled, before.mean if before else mean, mean)
        widths = np.where(filled, radii, widths)
        return MovingFrame.at_rest(mean, widths[:, :, None] * np.eye(x.shape[2]))
    # Rows carry the units of x, which would mislead the choice of pivots.
    units = widths[:, :, None]
    scale = before.scale if before else units * np.eye(x.shape[2])
    z = np.linalg.solve(scale / units, (x - mean[:, None]).mT / units)
    variances, axes = np.linalg.eigh(z @ z.mT / x.shape[1])
    return MovingFrame.at_rest(mean, scale @ (axes * np.sqrt(variances)[:, None]) @ axes.mT)


def has_heavy_tails(x: Floats) -> bool:
    """Tells whether the farthest few points thin out as a power, and make up the spread."""
    distances = np.sort(_distances(x), axis=1)
    is_wide = (distances**2).mean(1) > HEAVY**2
    return bool((is_wide & (distances[:, -1] > HEAVY * distances[:, -12])).any())


def without_tails(points: WeightedPoints) -> WeightedPoints:
    """Replaces the farthest points with copies of others, so that the spread is the bulk's."""
    distances = _distances(points.x).max(2)
    kept = [np.flatnonzero(row <= max(BULK_REACH, np.median(row))) for row in distances]
    return points.chosen(np.array([np.resize(rows, distances.shape[1]) for rows in kept]))


def _distances(x: Floats) -> Floats:
    """Returns distances from the median along each coordinate, in widths of the bulk."""
    low, middle, high = np.quantile(x, [0.16, 0.5, 0.84], axis=-2, keepdims=True)
    return np.abs(x - middle) / ((high - low) / 2 + 1e-300)
