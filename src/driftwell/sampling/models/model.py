"""A model is what the sampler needs to know of the user's problem."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from driftwell.core.arrays import Array, Floats
from driftwell.sampling.models.flattening import PytreeLayout

# Derived sites are followed along the chains while one draw holds no more numbers than this.
MOST_MONITORED = 3_000
# Each site's axes have their plate's name, or None.
PlateNames = Mapping[str, tuple[str | None, ...]]


class Observations(Protocol):
    """Tells what a model says of its data at the flat points x (n, d). `size` counts the data."""

    size: int

    def values(self, x: Floats) -> dict[str, Floats]: ...

    def log_likelihoods(self, x: Floats) -> dict[str, Floats]: ...

    def replicates(self, x: Floats) -> dict[str, Floats]: ...


class Model(NamedTuple):
    """Holds a log density of one flat point, and the maps from flat rows to the user's draws.

    `shaped` gives all of the draws' arrays. `monitored` leaves out those that are too large to keep
    for every state of the chains.
    """

    log_density: Callable[[Array], Array]
    layout: PytreeLayout
    shaped: Callable[[Floats], Any]
    monitored: Callable[[Floats], Any]
    plates: PlateNames
    observations: Observations | None
