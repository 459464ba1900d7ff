"""Takes one step along the local-linear field, for `ParticleFlow`, `transport` and the imputer.

They differ only in how they choose the kernel's coordinates and the length of the step.
"""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.local_linear import FitSettings, fit_at
from driftwell.particles.moves import KernelMove


class KernelStep(NamedTuple):
    """The field is estimated at m anchor points, and interpolated between them.

    Anchors and velocities are in the coordinates x @ basis, where the kernel has unit width.
    """

    basis: Floats  # (d, k)
    anchors: Floats  # (m, k)
    velocities: Floats  # (m, k)

    def as_move(self, preconditioner: Floats) -> KernelMove:
        """Returns the map x -> x + velocity(x) @ preconditioner, for a matrix of shape (k, d)."""
        # Interpolation uses half the bandwidth, so that it blurs the field little more.
        return KernelMove(2 * self.basis, 2 * self.anchors, self.velocities @ preconditioner)

    def apply(self, x: Floats, preconditioners: Floats) -> Floats:
        """Moves each row of x by its own matrix times the velocity. Those have shape (n, d, k)."""
        velocities = self.as_move(np.eye(self.basis.shape[1])).displacement(x)
        return x + (preconditioners @ velocities[:, :, None])[:, :, 0]


def kernel_step(
    anchors: Floats, q: Floats, p: Floats, basis: Floats, settings: FitSettings
) -> KernelStep:
    """Estimates at the anchors the field that takes the particles q towards the samples p."""
    anchors = anchors @ basis
    fit = fit_at(anchors, q @ basis, p @ basis, 1.0, settings)
    return KernelStep(basis, anchors, np.asarray(fit.slope))


def random_anchors(q: Floats, most: int, rng: Rng) -> Floats:
    return rng.choice(q, min(most, len(q)), replace=False)
