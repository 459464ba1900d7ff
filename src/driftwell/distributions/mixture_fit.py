"""Fits a Gaussian mixture to points, by EM or from known groups."""

import numpy as np
from scipy.cluster.vq import vq

from driftwell.core.arrays import Array, Floats
from driftwell.distributions.base import GaussianMixture


def fitted_mixture(x: Floats, components: int, smoothing: float, steps: int) -> GaussianMixture:
    """Takes points in random order. `smoothing` times their covariance is added to each part's.

    scikit-learn's fit would do, but takes longer to import than a query may.
    """
    mean, units, dim = x.mean(0), x.std(0), x.shape[1]
    factor = np.linalg.cholesky(np.atleast_2d(np.cov((x / units).T)))
    z = np.linalg.solve(factor, ((x - mean) / units).T)
    seeds = z.T[np.linspace(0, len(x) - 1, components).astype(int)]
    shares = np.eye(components)[:, vq(z.T, seeds)[0]]
    for _ in range(steps):
        # A component with too few points of its own would collapse onto them.
        shares = shares[shares.sum(1) >= min(dim + 2, len(x) / components / 2)]
        sizes = shares.sum(1)[:, None, None]
        offsets = z - (means := shares[:, None] @ z.T / sizes).mT
        covs = (offsets * shares[:, None]) @ offsets.mT / sizes + smoothing * np.eye(dim)
        roots = np.linalg.inv(np.linalg.cholesky(covs))
        logs = np.log(sizes[:, 0]) + np.log(np.einsum("kii->ki", roots)).sum(1, keepdims=True)
        logs = logs - ((roots @ offsets) ** 2).sum(1) / 2
        shares = np.exp(np.maximum(logs - logs.max(0), -50))
        shares /= shares.sum(0)
    factor, weights = units[:, None] * factor, sizes.ravel() / sizes.sum()
    return GaussianMixture(weights, mean + means[:, 0] @ factor.T, factor @ covs @ factor.T)


def mixture_of_groups(x: Floats, groups: Array, borrowed: int, smoothing: float) -> GaussianMixture:
    """Gives each group a Gaussian, whose covariance counts so many points of the pooled one."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.eye(len(sizes))[:, groups]
    means = members @ x / sizes[:, None]
    offsets = x - means[groups]
    scatters = (offsets.T * members[:, None]) @ offsets
    pooled = scatters.sum(0) / len(x)
    covs = (scatters + borrowed * pooled) / (sizes + borrowed)[:, None, None]
    return GaussianMixture(sizes / len(x), means, covs + smoothing * pooled)
