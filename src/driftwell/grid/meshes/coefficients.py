"""Evaluates an equation's drift and diffusion on a mesh, with any mean field."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import linalg

from driftwell.core.arrays import Array, Floats
from driftwell.core.devices import in_blocks
from driftwell.equations.base import LawOnPoints
from driftwell.equations.diffusion import as_matrices
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.grid.limits import Unresolved
from driftwell.grid.meshes.mesh import Mesh

# Compiled code sees this many points, in each dimension, and so many partners.
BLOCKS, PARTNER_BLOCK = (256, 2_048, 16_384), 16
# A pair force is probed from so many points, and stands as at most so many partners.
PROBES, MOST_PARTNERS = 320, 256


class Fields(NamedTuple):
    """b - div D with shape (n, d), and D with shape (n, d, d). n is 1 for a constant D."""

    drift: Floats
    diffusion: Floats


class MeanField(NamedTuple):
    """A few points that act as the whole law does, under the weights `matrix` @ its masses."""

    partners: Floats
    matrix: Floats

    @classmethod
    def of(
        cls, equation: DriftDiffusion, mesh: Mesh, start: float, end: float, accuracy: float
    ) -> MeanField:
        """Picks the partners by an interpolative decomposition of the pair force."""
        rng, y = np.random.default_rng(0), mesh.points
        probes = y[np.resize(rng.permutation(len(y)), PROBES)]
        at_probes = partial(_pair_forces, equation, rng.uniform(start, end, PROBES), probes)
        forces = in_blocks(at_probes, y, BLOCKS[0]).reshape(len(y), -1).T
        forces = forces[forces.any(1)] / np.abs(forces[forces.any(1)]).max(1, keepdims=True)
        if not len(forces):
            return cls(y[:1], np.zeros((1, len(y))))
        triangle, order = linalg.qr(forces, mode="r", pivoting=True)
        sizes = np.abs(np.diag(triangle))
        rank = max(1, int((sizes > max(accuracy / 10, 1e-13) * sizes[0]).sum()))
        if mesh.dim == 1 and rank > min(PROBES, len(y)) / 2:
            return cls(y, np.eye(len(y)))
        if rank > MOST_PARTNERS:
            raise Unresolved("its interaction is too rough or of too short a range")
        matrix = np.linalg.lstsq(triangle[:rank, :rank], triangle[:rank])[0]
        return cls(y[order[:rank]], matrix[:, np.argsort(order)])

    def acting(self, masses: Floats) -> tuple[Floats, Floats]:
        """Returns the partners and their weights, padded so that few sizes need compiling."""
        size = max(PARTNER_BLOCK, 4 ** int(np.ceil(np.log2(len(self.partners)) / 2)))
        weights = np.pad(self.matrix @ masses.ravel(), (0, size - len(self.partners)))
        return np.resize(self.partners, (size, self.partners.shape[1])), weights


def fields_at(
    equation: DriftDiffusion, t: float, x: Floats, partners: tuple[Floats, Floats] | None = None
) -> Fields:
    """With no weighted `partners`, the drift leaves out the mean field."""
    partners = partners or (np.resize(x[:1], (PARTNER_BLOCK, x.shape[1])), np.zeros(PARTNER_BLOCK))
    evaluated = partial(_fields, equation, np.float64(t), *partners)
    drift, diffusion = in_blocks(evaluated, x, BLOCKS[x.shape[1] - 1])
    return Fields(drift, diffusion if equation.diffusion.depends_on_state else diffusion[:1])


@jax.jit
def _fields(
    equation: DriftDiffusion, t: Array, partners: Array, weights: Array, x: Array
) -> tuple[Array, Array]:
    flat = LawOnPoints(np.zeros(len(x)), np.zeros(x.shape), partners, weights)
    return equation.velocity(t, x, flat), as_matrices(equation.diffusion(t, x))


@jax.jit
def _pair_forces(equation: DriftDiffusion, times: Array, x: Array, y: Array) -> Array:
    return jax.vmap(jax.vmap(equation.pair_force, (0, 0, None)), (None, None, 0))(times, x, y)
