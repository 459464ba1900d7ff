"""Judges how well each element resolves a law, and places the elements of a better mesh."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.grid.meshes import rules
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.mesh import Mesh, sums_along

# No mass below this can be told from rounding.
ROUNDING = 1e-14
# Mass that is left out counts in full in a KL divergence, so only this share of the error may be.
LEAK_SHARE = 0.01
# A new mesh aims at this share of the error that is allowed.
AIM = 0.3
# One adaptation shrinks an element by this factor at most.
SHRINKING = 1 / 4
# Each element that is added at an end is this much wider than the one before.
WIDENING = 1.4
LEAST_ELEMENTS = 2


class Profile(NamedTuple):
    """What one axis's elements hold.

    Attributes:
        errors: the mass in each element's two highest terms.
        tails: shape (2, points), the mass below each of the axis's points, and that above it.
    """

    masses: Floats
    errors: Floats
    tails: Floats


class Demand(NamedTuple):
    """What a law asks of a mesh.

    Attributes:
        leaks: shape (d, 2), the mass that each side lets out or leaves out.
        accuracy: the error that is allowed in any element, which also limits the leaks.
        exchanges: how often the law's bulk is renewed in the time for which the mesh must serve.
        rounding: the least mass that can be told from rounding.
    """

    profiles: list[Profile]
    leaks: Floats
    accuracy: float
    exchanges: float
    rounding: float = ROUNDING

    def allowed(self, profile: Profile) -> Floats:
        """An element's mass may be small and yet matter, if much has to pass through it."""
        sizes = np.maximum(profile.masses, 1 / self.exchanges)
        return np.maximum(self.accuracy * sizes, self.rounding)

    @property
    def leak_excess(self) -> Floats:
        return self.leaks / max(LEAK_SHARE * self.accuracy, self.rounding * self.exchanges)

    @property
    def excess(self) -> float:
        """The largest error or leak, as a multiple of what is allowed."""
        errors = (each.errors / self.allowed(each) for each in self.profiles)
        return max(self.leak_excess.max(), *map(np.max, errors))

    def with_excesses(self, excesses: Sequence[Floats]) -> Demand:
        """Adds other errors, which are given for each axis as multiples of what is allowed."""
        profiles = [
            each._replace(errors=np.maximum(each.errors, excess * self.allowed(each)))
            for each, excess in zip(self.profiles, excesses, strict=True)
        ]
        return self._replace(profiles=profiles)

    def joined(self, other: Demand) -> Demand:
        profiles = [
            Profile(*map(np.maximum, a, b, strict=True))
            for a, b in zip(self.profiles, other.profiles, strict=True)
        ]
        return self._replace(profiles=profiles, leaks=np.maximum(self.leaks, other.leaks))


def profiles_of(mesh: Mesh, samples: Floats) -> list[Profile]:
    """Takes the values at the mesh's points."""
    found, weighted = [], samples * mesh.weights
    for k, axis in enumerate(mesh.axes):
        lines = np.moveaxis(np.moveaxis(weighted, k, -1) / axis.weights.ravel(), -1, k)
        errors = highest_terms(mesh, k, lines).sum(1) * axis.widths * axis.levels
        parts = sums_along(k, weighted).reshape(axis.index.shape)
        masses, within = (
            parts.sum(1),
            (parts / axis.rule.weights) @ rules.antiderivative(axis.degree).T,
        )
        below = (np.cumsum(masses) - masses)[:, None] + within
        above = np.cumsum(masses[::-1])[::-1, None] - within
        found.append(Profile(np.abs(masses), errors, np.array([below.ravel(), above.ravel()])))
    return found


def highest_terms(mesh: Mesh, k: int, samples: Floats) -> Floats:
    """Returns the size of the two highest terms along an axis, for each element and each line."""
    axis = mesh.axes[k]
    lines = np.moveaxis(samples, k, 0).reshape(*axis.index.shape, -1)
    return np.abs(axis.rule.to_series[:, -2:] @ lines).sum(1) / axis.degree**0.5


def wanted_counts(axis: Axis, profile: Profile, allowed: Floats, growth: float) -> Floats:
    """Returns into how many elements each should turn, which need not be a whole number.

    An element widens by the factor `growth` at most.
    """
    factors = (AIM * allowed / (profile.errors + 1e-300)) ** (1 / (axis.degree - 1))
    return 1 / factors.clip(SHRINKING, growth)


def reach(axis: Axis, profile: Profile, side: int, noise: float, mass: float) -> float:
    """Returns the place beyond which only this mass lies, if the tail goes on as a Gaussian."""
    x, tail = (each[:: 2 * side - 1] for each in (axis.points.ravel(), profile.tails[side]))
    depths = np.sqrt(-np.log(np.minimum.accumulate(tail).clip(noise / 100, 1)))
    near, far, wanted = np.sqrt(-np.log([30 * noise, noise, mass]))
    places = np.interp([near, far], depths, x)
    return places[0] + (places[1] - places[0]) * (wanted - near) / (far - near)


def escape(axis: Axis, profile: Profile, side: int, excess: float) -> float:
    """Returns how much further an open side must lie, for `excess` times less to leak there."""
    inner, middle = np.interp(
        [0, 0.5], axis.rule.nodes[-side], profile.tails[side][:: 2 * side - 1][-axis.degree - 1 :]
    )
    fall = np.log(max(inner, 1e-300) / max(middle, 1e-300))
    return axis.widths[-side] * max(np.log(3 * excess) / 2 / max(fall, np.log(2)), 1 / 4)


def moved_end(edges: Floats, counts: Floats, end: float) -> tuple[Floats, Floats]:
    """Moves the last of some edges, which may rise or fall, and keeps the counts in step."""
    width, length = edges[-1] - edges[-2], end - edges[-1]
    if length / width <= 0:
        kept = int(np.count_nonzero((end - edges) / width > 0))
        share = (end - edges[kept - 1]) / (edges[kept] - edges[kept - 1])
        return np.r_[edges[:kept], end], np.r_[counts[: kept - 1], share * counts[kept - 1]]
    needed = np.log1p(length / width * min(counts[-1], 2) * (1 - 1 / WIDENING)) / np.log(WIDENING)
    parts = int(np.ceil(needed))
    steps = np.cumsum(WIDENING ** np.arange(parts))[:-1] / (WIDENING ** np.arange(parts)).sum()
    return np.r_[edges, edges[-1] + length * steps, end], np.r_[
        counts, np.full(parts, needed / parts)
    ]


def placed(edges: Floats, counts: Floats, pins: Floats) -> Floats:
    """Returns edges that include the pins, with about `counts` elements for each old one."""
    totals = np.r_[0, np.cumsum(counts)]
    stops = np.unique(np.r_[edges[[0, -1]], pins[(edges[0] < pins) & (pins < edges[-1])]])
    least = LEAST_ELEMENTS if len(stops) == 2 else 1
    found = []
    for low, high in pairwise(stops):
        first, last = np.interp([low, high], edges, totals)
        count = max(least, int(np.ceil(last - first - 1e-9)))
        found += [low, *np.interp(np.linspace(first, last, count + 1)[1:-1], totals, edges)]
    return np.array([*found, edges[-1]])
