"""A component is an invertible map that takes white noise to about one mode of the target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.sampling.approximation.hierarchy import Hierarchy
from driftwell.sampling.approximation.hierarchy_fit import fitted_hierarchy
from driftwell.sampling.approximation.whitening import TINY, Whitening, fitted_whitening

# The hierarchy's regressions have little noise, so they look at no more numbers than this.
MOST_HIERARCHY_VALUES = 500_000


class Placement(NamedTuple):
    """Holds the images x of some noise z, the log Jacobian, and the map of scores from x to z."""

    x: Floats
    log_volume: Floats
    whiten_score: Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Component:
    """This is the law of mean + scales hierarchy(whitening(z)), for standard normal z.

    With no hierarchy it is Gaussian. `log_mass` is the log of the mass that it covers.
    """

    mean: Floats
    whitening: Whitening
    log_mass: float
    hierarchy: Hierarchy | None = None
    scales: Floats | float = 1.0

    def place(self, z: Floats) -> Placement:
        w, inner = self.whitening.colour(z), self.whitening.whiten_score
        if self.hierarchy is None:
            return Placement(self.mean + w, np.full(len(z), self.whitening.log_volume), inner)
        y, log_volume, outer = self.hierarchy.forward(w)
        return Placement(
            self.mean + self.scales * y,
            log_volume + self._log_volume,
            lambda score: inner(outer(score * self.scales)),
        )

    def standardise(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns the noise z that is placed at x, and the log Jacobian of that map."""
        w, log_volume = x - self.mean, np.zeros(len(x))
        if self.hierarchy is not None:
            w, log_volume = self.hierarchy.inverse(w / self.scales)
        return self.whitening.whiten(w), log_volume + self._log_volume

    @property
    def _log_volume(self) -> float:
        return self.whitening.log_volume + np.log(self.scales).sum()


def fitted_component(x: Floats, scores: Floats, log_mass: float, has_edge: bool) -> Component:
    """Fits draws (n, d) in random order. `has_edge` says that the density jumps to zero somewhere.

    Without an edge, the spreads of draws and scores have a product of at least one. A smaller one
    then shows that the draws have yet to spread, and the component widens ahead of them.
    """
    mean, least_product = x.mean(0), 0.7 if has_edge else 1e-3
    offsets, scales = x - mean, x.std(0) + TINY
    y, few = offsets / scales, slice(MOST_HIERARCHY_VALUES // x.shape[1])
    hierarchy = None if has_edge else fitted_hierarchy(y[few], scores[few] * scales)
    plain = Component(mean, fitted_whitening(offsets, scores, least_product), log_mass)
    if hierarchy is None:
        return plain
    w = hierarchy.inverse(y)[0]
    whitening = fitted_whitening(w, hierarchy.forward(w)[2](scores * scales), least_product)
    nested = Component(mean, whitening, log_mass, hierarchy, scales)
    # A chance pattern in the draws can pass for a funnel, and would bend a straight ridge.
    return min(plain, nested, key=lambda component: _misfit(component, x[few], scores[few]))


def _misfit(component: Component, x: Floats, scores: Floats) -> float:
    """Returns the mean distance between the target's score and that of white noise."""
    z = component.standardise(x)[0]
    return float(np.linalg.norm(component.place(z).whiten_score(scores) + z, axis=1).mean())
