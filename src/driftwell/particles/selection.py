"""Chooses the local-linear bandwidth and ridge by E_p[u] - E_q[c(u)] on held-out points."""

from itertools import product

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import median_distance, ranked_rows, spreads
from driftwell.particles.local_linear import FitSettings, LocalLinear, fit_at

# Bandwidths are these shares of the median distance. Both lists begin with the smoothest fit.
SHARES, RIDGES = (4, 1.5, 0.75, 0.4, 0.2, 0.1, 0.05), (10.0, 1.0)
# These bound the cost of the choice. The bandwidth is then rescaled to the full sample size.
MOST_FITTED, MOST_HELD_OUT = 2_000, 250
# Log ratios count up to this size. Else points where the sets do not overlap would decide alone.
JUDGED_LOG_RATIO = 2.0


def choose_kernel(
    method: LocalLinear, q: Floats, p: Floats, divergence: FDivergence
) -> tuple[Floats, float]:
    """Returns the smoothest bandwidths (d,) and ridge within one standard error of the best."""
    units = spreads(q, p)
    widths = [np.full(len(units), method.bandwidth, float)]
    if method.bandwidth is None:
        distance = units * (median_distance(q / units) + median_distance(p / units)) / 2
        widths = [share * distance for share in SHARES]
    ridges = RIDGES if method.ridge is None else (method.ridge,)
    if len(widths) * len(ridges) == 1 or min(len(q), len(p)) < 8:
        return widths[0], ridges[0]
    size = min(MOST_HELD_OUT, len(q) // 3, len(p) // 3)
    rng = np.random.default_rng(0)
    (held_q, own), (held_p, target) = (_split(x, size, rng) for x in (q, p))
    options, gains = list(product(widths, ridges)), []
    for width, ridge in options:
        settings = FitSettings(divergence, ridge, steps=4)
        fit = fit_at(np.r_[held_p, held_q], own, target, width, settings)
        u = divergence.clipped(np.asarray(fit.value), JUDGED_LOG_RATIO)
        gains.append(np.nan_to_num(u[:size] - divergence.conjugate(u[size:]), nan=-1e30))
    losses = gains[np.mean(gains, axis=1).argmax()] - np.array(gains)
    chosen = np.flatnonzero(losses.mean(1) <= losses.std(1) / np.sqrt(size))[0]
    width, ridge = options[chosen]
    # The best bandwidth for a slope falls with the sample size at this rate.
    growth = min(len(q) / len(own), len(p) / len(target)) if method.bandwidth is None else 1
    return width * growth ** (-1 / (len(units) + 6)), ridge


def _split(x: Floats, size: int, rng: Rng) -> list[Floats]:
    order = rng.permutation(ranked_rows(x))[: size + MOST_FITTED]
    return np.split(x[order], [size])
