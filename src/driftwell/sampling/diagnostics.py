"""Judges draws of shape (moves, chains, columns), from chains that ran independently."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.kernels import spreads

GROUPS = 4
# The mean score may miss zero by this many standard errors.
STEIN_LIMIT = 6.0


def mixing(x: Floats) -> tuple[Floats, Floats]:
    """Returns each column's effective sample size and R-hat: the worse of its values and squares.

    The size comes from the variance of the chains' means. R-hat compares the first and second
    halves of four groups of neighbouring chains (Margossian et al., 2024, nest chains likewise).
    """
    half, (chains, columns) = len(x) // 2, x.shape[1:]
    # Tails are cut, since heavy ones have no variance to compare with.
    z = ((x[-2 * half :] - np.median(x[-1], axis=0)) / spreads(x[-1])).astype(np.float32)
    z = z.clip(-6, 6).reshape(2, half, chains, columns)
    sizes, r_hats = [], []
    for values in (z, z**2):
        means, total = values.mean(1, dtype=float), values.var((0, 1, 2), dtype=float)
        between = means.reshape(2 * GROUPS, -1, columns).mean(1).var(0, ddof=1)
        spread = means.mean(0).var(0, ddof=1)
        sizes.append(chains * np.divide(total, spread, np.full(columns, np.inf), where=spread > 0))
        r_hats.append(np.sqrt(1 + between / np.maximum(total - between, 1e-12)))
    return np.min(sizes, axis=0), np.max(r_hats, axis=0)


def particle_errors(particles: Floats, chains: Floats | None, effective_size: float) -> Floats:
    """Returns the error of each mean over `particles`, which were picked from (chain, draw, ...).

    It joins the chains' own standard error with what the picking changed. With no chains for this
    quantity, the particles count as a random pick.
    """
    if chains is None:
        return particles.std(0) * np.sqrt(1 / len(particles) + 1 / effective_size)
    means = chains.mean(1)
    return np.hypot(means.std(0, ddof=1) / np.sqrt(len(means)), particles.mean(0) - means.mean(0))


def has_zero_mean(scores: Floats) -> bool:
    """Tests Stein's identity, which fails if the chains miss a part such as a funnel's neck."""
    means = scores.mean(0)
    return not (np.abs(means.mean(0)) > STEIN_LIMIT * means.std(0) / np.sqrt(len(means))).any()
