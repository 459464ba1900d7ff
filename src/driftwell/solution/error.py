"""How far a solution is from the truth."""

from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats

# An estimate above this many nats is too rough to trust, and calls for a check by simulation.
SUSPECT_ESTIMATE = 0.05


@dataclass(frozen=True, repr=False)
class Error:
    """The KL divergence from a solution to the true law, in nats, over time.

    Attributes:
        times: rising times, from the solution's first to its last.
        bounds: an upper bound up to each of those times, or None where no theorem gives one.
        estimates: the best figure up to each of those times.
        limits: an upper confidence limit on each estimate, or None if they err on the large side.
    """

    times: Floats
    bounds: Floats | None
    estimates: Floats
    limits: Floats | None = None

    @property
    def kl_bound(self) -> float | None:
        """An upper confidence limit on KL(solution, truth) at the worst time, if one exists."""
        return None if self.bounds is None else float(self.bounds.max())

    @property
    def estimate(self) -> float:
        """The estimate at the worst time, which exists for every equation."""
        return float(self.estimates.max())

    @property
    def figure(self) -> float:
        """The number that `tol` is compared with: the bound or the estimate's limit, if less."""
        known = [float(each.max()) for each in (self.bounds, self.limits) if each is not None]
        return min(known, default=self.estimate)

    def at(self, times: Floats) -> dict[str, Floats]:
        """Returns the figures that hold at `times`, which are those of the next known time."""
        reached = np.searchsorted(self.times, times)
        bounds = {} if self.bounds is None else {"kl_bound": self.bounds[reached]}
        return bounds | {"error_estimate": self.estimates[reached]}

    def until(self, t: float) -> Error:
        """Leaves out the times after the first that reaches t."""
        kept = slice(np.searchsorted(self.times, t) + 1)
        bounds, limits = (
            None if each is None else each[kept] for each in (self.bounds, self.limits)
        )
        return Error(self.times[kept], bounds, self.estimates[kept], limits)

    def __repr__(self) -> str:
        bound = "None" if self.kl_bound is None else f"{self.kl_bound:.2g}"
        return f"Error(kl_bound={bound}, estimate={self.estimate:.2g})"
