"""Fits the smooth regressions by which the adapter tells sets and classes apart."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.kernels import median_distance, spreads, squared_distances

# A wider table is projected on so many principal axes, to bound the time.
MOST_AXES = 256
# No direction counts as thinner than this share of a column's variance.
LEAST_VARIANCE = 0.01
# The number of bumps, and their widths as shares of the median distance.
CENTRES, BROAD, FINE = 100, 0.7, 0.2
RIDGES = (1e-3, 1e-2, 0.1, 1.0, 10.0)


class KernelFeatures(NamedTuple):
    """Maps rows to their whitened coordinates, and to Gaussian bumps at some `centres`.

    The bumps are broad in all coordinates. Half of the centres also have a fine one in the leading
    plane, which resolves clusters and curves there.
    """

    origin: Floats  # (d,)
    whitening: Floats  # (d, m), with the leading axes last
    centres: Floats  # (k, m)
    broad: float
    fine: float

    def whitened(self, x: Floats) -> Floats:
        return (x - self.origin) @ self.whitening

    def __call__(self, x: Floats) -> Floats:
        z = self.whitened(x)
        broad = squared_distances(z, self.centres) / self.broad**2
        fine = squared_distances(z[:, -2:], self.centres[::2, -2:]) / self.fine**2
        return np.c_[z / np.sqrt(z.shape[1]), np.exp(-broad), np.exp(-fine)]


class Ridge(NamedTuple):
    """A ridge regression. `held_out` has each row's prediction by a fit to all the others."""

    origin: Floats
    slopes: Floats
    held_out: Floats

    def __call__(self, features: Floats) -> Floats:
        return (features - self.origin) @ self.slopes


def principal_axes(z: Floats) -> Floats:
    """Returns orthonormal columns that span the leading axes of centred rows in random order."""
    if z.shape[1] <= MOST_AXES:
        varied = np.ptp(z, axis=0) > 0
        return np.eye(z.shape[1])[:, varied | ~varied.any()]
    # Two passes of subspace iteration find them well enough.
    axes = z[:: max(1, len(z) // MOST_AXES)][:MOST_AXES].T
    for _ in range(2):
        axes = np.linalg.qr(z.T @ (z @ axes))[0]
    return axes


def whitening(offsets: Floats, axes: Floats, floor: float) -> Floats:
    """Returns the matrix that whitens the offsets along those axes, with `floor` more variance."""
    along = offsets @ axes
    variances, turn = np.linalg.eigh(along.T @ along / len(along))
    return axes @ turn / np.sqrt(variances + floor)


def kernel_features(source: Floats, target: Floats) -> KernelFeatures:
    """Whitens by the covariance within the two sets, whose rows are in random order."""
    units, pooled = spreads(source, target), np.r_[source, target]
    origin = pooled[0] + (pooled - pooled[0]).mean(0)
    axes = principal_axes(z := (pooled - origin) / units)
    offsets = np.concatenate([part - part.mean(0) for part in np.split(z, [len(source)])])
    # Few rows a column make the thinnest directions look thinner than they are.
    matrix = whitening(offsets, axes, LEAST_VARIANCE + 0.4 * axes.shape[1] / len(z))
    centres = z[np.linspace(0, len(z) - 1, min(CENTRES, len(z))).astype(int)] @ matrix
    widths = BROAD * median_distance(centres), FINE * median_distance(centres[:, -2:])
    return KernelFeatures(origin, matrix / units[:, None], centres, *widths)


def fit_ridge(features: Floats, responses: Floats) -> Ridge:
    """Regresses centred responses (n, k), with the ridge that predicts held-out rows best."""
    origin, responses = features.mean(0), responses - responses.mean(0)
    centred = features - origin
    sizes, axes = np.linalg.eigh(centred.T @ centred)
    along, fits = centred @ axes, []
    products, squares = along.T @ responses, along**2
    for ridge in RIDGES:
        slopes, leverages = products / (sizes + ridge)[:, None], squares @ (1 / (sizes + ridge))
        misses = (responses - along @ slopes) / (1 - leverages[:, None])
        fits.append(Ridge(origin, axes @ slopes, responses - misses))
    return min(fits, key=lambda fit: ((fit.held_out - responses) ** 2).sum())
