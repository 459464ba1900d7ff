"""Keeps of the law at one time what its pictures need, from points that were computed anyway."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from driftwell.core.arrays import Floats, precise
from driftwell.report.drawing import visible_range
from driftwell.report.interface import ProbabilityPathLike

# A slice keeps this many points, or fewer if they would hold more than so many numbers.
MOST_POINTS, MOST_VALUES = 8_192, 400_000
# Scott's bandwidth suits one Gaussian. This share of it keeps two wells apart.
BANDWIDTH = 0.85

# It takes a time, some rising axes, and points in those.
MarginalDensity = Callable[[float, Sequence[int], Floats], Floats]


class Slice:
    """The law of a path at time t, from a quadrature rule for it and any exact `marginal`.

    Attributes:
        points: points of equal weight that follow the law.
        effective_count: how many independent draws they are worth, if the rule's were random.
    """

    def __init__(
        self,
        path: ProbabilityPathLike,
        t: float,
        rule: tuple[Floats, Floats],
        marginal: MarginalDensity | None = None,
    ) -> None:
        self.path, self.t, self._marginal = path, float(t), marginal
        x, weights = rule
        count = min(MOST_POINTS, MOST_VALUES // x.shape[1])
        chosen = np.searchsorted(weights.cumsum()[:-1], (np.arange(count) + 0.5) / count)
        self.points = path.domain.fold(x[chosen])
        self.effective_count = 1 / ((np.bincount(chosen) / count) ** 2).sum()

    def is_exact(self, axes: int) -> bool:
        """Tells whether the joint density of so many axes is known without a histogram."""
        return axes == self.points.shape[1] or self._marginal is not None

    def density(self, axes: Sequence[int], edges: Sequence[Floats], quick: bool = False) -> Floats:
        """Returns the joint density of some rising axes, in the bins between even `edges`.

        If it must be `quick`, the path's own density is not used, since a flow integrates for it.
        """
        is_exact = self._marginal is not None if quick else self.is_exact(len(axes))
        x, widths = self.points[:, axes], np.array([own[1] - own[0] for own in edges])
        spread_in_bins = np.ptp(np.quantile(x, [0.16, 0.84], axis=0), axis=0) / 2 / widths
        # A law that is narrower than a bin could fall between the bins' middles.
        if is_exact and spread_in_bins.min() > 1:
            grid = np.stack(np.meshgrid(*map(middles, edges), indexing="ij"), -1)
            return self._exact(axes, grid.reshape(-1, len(axes))).reshape(grid.shape[:-1])
        blur = BANDWIDTH * spread_in_bins * self.effective_count ** (-1 / (len(axes) + 4))
        return gaussian_filter(np.histogramdd(x, edges)[0], blur) / len(x) / widths.prod()

    @precise()
    def _exact(self, axes: Sequence[int], x: Floats) -> Floats:
        if self._marginal:
            return self._marginal(self.t, axes, x)
        return np.exp(self.path.log_density(self.t, x))


def edges_around(slices: Sequence[Slice], axis: int, bins: int) -> Floats:
    """Returns even edges that hold nearly all of a variable's mass, and stop at the domain's."""
    values = np.concatenate([each.points[:, axis] for each in slices])
    domain = slices[0].path.domain
    low, high = np.clip(visible_range(values), domain.low[axis], domain.high[axis])
    if low == high:
        low, high = low - (abs(low) or 1) / 100, high + (abs(high) or 1) / 100
    return np.linspace(low, high, bins + 1)


def middles(edges: Floats) -> Floats:
    return (edges[1:] + edges[:-1]) / 2
