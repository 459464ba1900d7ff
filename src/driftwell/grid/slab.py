"""A stretch of time for which one mesh holds the law."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.storage import Arrays
from driftwell.distributions.domains import Domain
from driftwell.grid.history import History, joined_at
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.coefficients import Fields
from driftwell.grid.meshes.mesh import Mesh

HISTORIES, HISTORY_PARTS = ("masses", "drifts", "diffusions"), ("times", "coefficients", "basis")
AXIS_PARTS = "edges", "powers", "levels"


@dataclass(frozen=True, eq=False)
class Slab:
    """The unknowns' masses, and the coefficients at the mesh's points, from `start` to `end`."""

    start: float
    end: float
    mesh: Mesh
    masses: list[History]
    drifts: list[History]
    diffusions: list[History]

    def values(self, t: float) -> Floats:
        """Returns the values of the unknowns, for a total mass of one."""
        masses = joined_at(self.masses, t)
        return masses.reshape(self.mesh.shape) / self.mesh.masses / masses.sum()

    def fields(self, t: float) -> Fields:
        dim = self.mesh.dim
        drift, diffusion = joined_at(self.drifts, t), joined_at(self.diffusions, t)
        return Fields(drift.reshape(-1, dim), diffusion.reshape(-1, dim, dim))

    def telling_times(self, count: int) -> Floats:
        """Returns times that lie closer where the stepper's did, and end with the slab's."""
        known = np.unique(np.concatenate([piece.times for piece in self.masses]).clip(max=self.end))
        dense = np.interp(
            np.linspace(0, 1, count // 2 + 1)[1:-1], np.linspace(0, 1, len(known)), known
        )
        return np.unique(np.r_[dense, np.linspace(self.start, self.end, count // 2 + 1)[1:]])


def slab_at(slabs: Sequence[Slab], t: float) -> Slab:
    return slabs[bisect_right(slabs, t, 1, key=lambda slab: slab.start) - 1]


def packed_slabs(slabs: Sequence[Slab]) -> Arrays:
    """docs/formats.md describes these arrays."""
    arrays: Arrays = {
        "slabs/spans": np.array([[slab.start, slab.end] for slab in slabs]),
        "slabs/degree": np.array(slabs[0].mesh.degree),
    }
    for k, slab in enumerate(slabs):
        for name in HISTORIES:
            for part in HISTORY_PARTS:
                arrays |= _listed(f"slabs/{k}/{name}/{part}", getattr(slab, name), part)
        for part in AXIS_PARTS:
            arrays |= _listed(f"slabs/{k}/axes/{part}", slab.mesh.axes, part)
    return arrays


def unpacked_slabs(arrays: Arrays, domain: Domain) -> tuple[Slab, ...]:
    def listed(prefix: str, parts: tuple[str, ...]) -> Iterator[list[Floats]]:
        for index in takewhile(lambda index: f"{prefix}/{parts[0]}/{index}" in arrays, count()):
            yield [arrays[f"{prefix}/{part}/{index}"] for part in parts]

    slabs, degree = [], int(arrays["slabs/degree"])
    for k, (start, end) in enumerate(arrays["slabs/spans"]):
        given = zip(listed(f"slabs/{k}/axes", AXIS_PARTS), domain.wraps, strict=True)
        mesh = Mesh(tuple(Axis(edges, degree, wraps, *weight) for (edges, *weight), wraps in given))
        histories = (
            [History(*each) for each in listed(f"slabs/{k}/{name}", HISTORY_PARTS)]
            for name in HISTORIES
        )
        slabs.append(Slab(start, end, mesh, *histories))
    return tuple(slabs)


def _listed(prefix: str, owners: Sequence[object], name: str) -> Arrays:
    return {f"{prefix}/{index}": getattr(owner, name) for index, owner in enumerate(owners)}
