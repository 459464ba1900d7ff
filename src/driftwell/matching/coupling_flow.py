"""The network is the map."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array
from driftwell.matching.frame import Cloud
from driftwell.matching.networks.coupling import CouplingNetwork
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.integration import carry
from driftwell.matching.paths.window import Window
from driftwell.matching.training.method import Method

# One map moves nearly all points by less than this, in standard deviations and in nats.
LARGEST_CHANGE = 1.0


@dataclass(frozen=True, kw_only=True)
class CouplingFlow(Method):
    """An invertible map pushes the start forward, so that a density needs no ODE.

    It is less accurate than `NeuralODE` for the same training, and much faster to query.

    Args:
        layers: coupling layers in each window. None chooses from the dimension.
        width: hidden units in each layer. None chooses from the dimension.
        bends: nonlinear bends of each coordinate in each layer. 0 gives affine couplings.

    The other arguments are those of `Method`.
    """

    layers: int | None = None
    width: int | None = None
    bends: int = 7
    longest_warp: ClassVar[float] = 1.4
    takes_domains: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("bends", self.bends, 0, 64)
        for name, value in (("layers", self.layers), ("width", self.width)):
            if value is not None:
                checks.count(name, value, 1, 1024)

    def field(self, rng: np.random.Generator, dim: int) -> Field:
        layers = self.layers or 2 * max(1, (dim - 1).bit_length())
        return CouplingNetwork.at_rest(
            rng, dim, layers, self.width or min(8 + 4 * dim, 128), self.bends
        )

    def trace(self, window: Window, cloud: Cloud, phases: Array) -> Cloud:
        return jax.vmap(lambda s: window.jump(cloud, None, s))(phases)

    def slack(self, window: Window, cloud: Cloud) -> float:
        moved = carry(window, cloud, 0.0, 1.0)[0]
        changes = np.c_[
            moved.position - cloud.position, moved.log_density / cloud.position.shape[1]
        ]
        return LARGEST_CHANGE / (np.quantile(np.abs(changes), 0.95, axis=0).max() + 1e-9)

    @staticmethod
    def published(
        *, steps: int = 10_000, paths: int = 1_000, times: int = 20, objective: str = "score"
    ) -> Method:
        """The affine couplings, optimiser and settings of Li, Hurault and Solomon (2023)."""
        from driftwell.matching.published import PublishedCouplingFlow  # Diffrax is slow to import

        return PublishedCouplingFlow(steps=steps, paths=paths, times=times, objective=objective)
