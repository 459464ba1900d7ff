"""The smooth law from which a method starts, as a mixture whose components evolve separately."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.distributions.base import Distribution, mix, mixed_draws
from driftwell.distributions.domains import Domain
from driftwell.distributions.smoothed_laws import folded


@dataclass(frozen=True)
class Start:
    """The law at `time`, as a mixture of `components` with the given `weights`.

    Attributes:
        error: the KL divergence from this mixture to the true law at that time.
        is_bound: whether `error` is an upper bound, and not just an estimate.
        unrolled: whether the components lie on the lines that a domain's circles unroll into.
    """

    time: float
    weights: Floats
    components: list[Distribution]
    error: float = 0.0
    is_bound: bool = True
    unrolled: bool = False

    def draw(self, rng: Rng, n: int) -> Floats:
        return mixed_draws(self.weights, self.components, rng, n)

    def log_density(self, x: Floats) -> Floats:
        parts = [part.log_density_and_score(x)[0] for part in self.components]
        return mix(self.weights, np.array(parts))[0]

    def folded_into(self, domain: Domain) -> Self:
        """Reflects the components at the domain's walls, and wraps them around its circles."""
        components = [folded(component, domain) for component in self.components]
        return replace(self, components=components, unrolled=False)


def combined(first: Any, second: Any) -> Any:
    """Adds two errors. Distances between laws add up as square roots of KL divergences."""
    return (np.sqrt(first) + np.sqrt(second)) ** 2
