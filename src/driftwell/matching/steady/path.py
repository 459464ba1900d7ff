"""A steady law that a network gives."""

from dataclasses import dataclass

from driftwell.core.arrays import Floats, Rng
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching.density.path import DensityPath


@dataclass(frozen=True, eq=False)
class SteadyPath(DensityPath):
    """One window, in which nothing changes."""

    kind = "steady_density"

    def velocity_error(self, t: float) -> float:
        return float(self.trained[0].record.path_divergence) / self.t1

    def true_log_densities(self, equation: DriftDiffusion, t: float, x: Floats, rng: Rng) -> Floats:
        raise ValueError("a steady law has no corrected density, since paths reach no start")
