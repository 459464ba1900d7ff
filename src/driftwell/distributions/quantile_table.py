"""Inverts the distribution function of independent coordinates, from their densities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from driftwell.core.arrays import Floats, Rng
from driftwell.core.quadrature import uniform_points

# Cells lie between quantiles of some draws, then double in width into each tail.
BULK_CELLS, TAIL_CELLS, NODES_IN_CELL = 64, 10, 96
# A table whose mass is further than this from one has met a jump or a pole.
MASS_ERROR = 1e-4


class QuantileTable(NamedTuple):
    """Each coordinate's distribution function: the mass `below` rising `nodes`, both (d, k)."""

    nodes: Floats
    below: Floats

    def points(self, rng: Rng, n: int) -> Floats:
        """Returns evenly spaced quantiles in antithetic pairs, with shape (n, d)."""
        half, dim = -(-n // 2), len(self.nodes)
        levels = (np.floor(half * uniform_points(rng, half, dim)) + rng.random(dim)) / half
        columns = zip(np.r_[levels, 1 - levels][:n].T, self.below, self.nodes, strict=True)
        return np.column_stack([np.interp(*column) for column in columns])


def quantile_table(
    log_densities: Callable[[Floats], Floats], draws: Floats, low: Floats, high: Floats
) -> QuantileTable | None:
    """Integrates each coordinate's density, or returns None if one is too rough for that."""
    bulk = np.quantile(draws, (1 - np.cos(np.linspace(0, np.pi, BULK_CELLS + 1))) / 2, axis=0)
    steps = 2.0 ** np.arange(TAIL_CELLS)[:, None]
    before, after = bulk[0] - steps * (bulk[1] - bulk[0]), bulk[-1] + steps * (bulk[-1] - bulk[-2])
    edges = np.r_[before[::-1], bulk, after].clip(low, high)
    nodes = np.linspace(edges[:-1], edges[1:], NODES_IN_CELL, axis=1).reshape(-1, len(low))
    densities = np.nan_to_num(np.exp(log_densities(nodes)), posinf=0)
    below = cumulative_trapezoid(densities, nodes, axis=0, initial=0)
    if (np.abs(below[-1] - 1) > MASS_ERROR).any():
        return None
    return QuantileTable(nodes.T, (below / below[-1]).T)
