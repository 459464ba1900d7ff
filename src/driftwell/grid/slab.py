"""A stretch of time for which one mesh holds the law."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats
from driftwell.core.storage import Arrays, packed_each, unpacked_each
from driftwell.distributions.domains import Domain
from driftwell.grid.history import History, joined_at, packed_histories, unpacked_histories
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.coefficients import Fields
from driftwell.grid.meshes.mesh import Mesh

HISTORIES = "masses", "drifts", "diffusions", "fates"
AXIS_PARTS = "edges", "powers", "levels"


@dataclass(frozen=True, eq=False)
class Slab:
    """The unknowns' masses, and the coefficients at the mesh's points, from `start` to `end`.

    If mass is lost, `fates` holds the mass that is left, and then what each side has absorbed.
    """

    start: float
    end: float
    mesh: Mesh
    masses: list[History]
    drifts: list[History]
    diffusions: list[History]
    fates: list[History] = field(default_factory=list)

    def values(self, t: float) -> Floats:
        """Returns the values of the unknowns, for a total mass of one."""
        masses = joined_at(self.masses, min(t, self.end))
        return masses.reshape(self.mesh.shape) / self.mesh.masses / masses.sum()

    def fates_at(self, t: float, order: int = 0) -> Floats:
        """Returns the fates, or their rates. Past the end, what little is left decays evenly."""
        if not self.fates:
            return np.eye(1 + 2 * self.mesh.dim)[0] * (order == 0)
        if (later := t - self.end) <= 0:
            return joined_at(self.fates, t, order)
        fates, rates = self.fates_at(self.end), self.fates_at(self.end, 1)
        exponent = min(rates[0] / fates[0], 0) * later
        rates = rates * (exponent < 0)
        if order:
            return rates * np.exp(exponent)
        return np.r_[
            fates[0] * np.exp(exponent), (fates + rates * later * special.exprel(exponent))[1:]
        ]

    def after(self, before: Floats) -> Slab:
        """Takes fates that are shares of the mass at the start, and joins them to those before."""
        basis = np.r_[before[0] * np.eye(len(before)), [np.r_[0, before[1:]]]]
        ones = ((h.times, np.c_[h.coefficients, np.ones(len(h.times))]) for h in self.fates)
        return replace(self, fates=[History(times, rows, basis) for times, rows in ones])

    def fields(self, t: float) -> Fields:
        dim, t = self.mesh.dim, min(t, self.end)
        drift, diffusion = joined_at(self.drifts, t), joined_at(self.diffusions, t)
        return Fields(drift.reshape(-1, dim), diffusion.reshape(-1, dim, dim))

    def telling_times(self, count: int) -> Floats:
        """Returns times that lie closer where the stepper's did, and end with the slab's."""
        known = np.unique(np.concatenate([piece.times for piece in self.masses]).clip(max=self.end))
        dense = np.interp(
            np.linspace(0, 1, count // 2 + 1)[1:-1], np.linspace(0, 1, len(known)), known
        )
        return np.unique(np.r_[dense, np.linspace(self.start, self.end, count // 2 + 1)[1:]])


def slab_at(slabs: Sequence[Slab], t: float, earlier: bool = False) -> Slab:
    """Of two slabs that meet at t, it returns the later unless the `earlier` is asked for."""
    return slabs[
        (bisect_left if earlier else bisect_right)(slabs, t, 1, key=lambda slab: slab.start) - 1
    ]


def packed_slabs(slabs: Sequence[Slab]) -> Arrays:
    """docs/formats.md describes these arrays."""
    arrays: Arrays = {
        "slabs/spans": np.array([[slab.start, slab.end] for slab in slabs]),
        "slabs/degree": np.array(slabs[0].mesh.degree),
    }
    for k, slab in enumerate(slabs):
        for name in HISTORIES:
            arrays |= packed_histories(f"slabs/{k}/{name}", getattr(slab, name))
        arrays |= packed_each(f"slabs/{k}/axes", slab.mesh.axes, AXIS_PARTS)
    return arrays


def unpacked_slabs(arrays: Arrays, domain: Domain) -> tuple[Slab, ...]:
    slabs, degree = [], int(arrays["slabs/degree"])
    for k, (start, end) in enumerate(arrays["slabs/spans"]):
        given = zip(unpacked_each(f"slabs/{k}/axes", arrays), domain.wraps, strict=True)
        mesh = Mesh(tuple(Axis(degree=degree, wraps=wraps, **parts) for parts, wraps in given))
        histories = (unpacked_histories(f"slabs/{k}/{name}", arrays) for name in HISTORIES)
        slabs.append(Slab(start, end, mesh, *histories))
    return tuple(slabs)
