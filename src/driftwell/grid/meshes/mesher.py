"""Builds meshes for one equation: their boxes, their elements and their weight functions."""

from collections.abc import Callable
from itertools import product

import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.events import space_events
from driftwell.grid.limits import MOST_UNKNOWNS, Meter, Unresolved
from driftwell.grid.meshes.adaptation import (
    LEAK_SHARE,
    ROUNDING,
    Demand,
    escape,
    moved_end,
    placed,
    profiles_of,
    reach,
    wanted_counts,
)
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.coefficients import PARTNER_BLOCK
from driftwell.grid.meshes.features import Features, features_along, wall_power
from driftwell.grid.meshes.mesh import Mesh, sums_along

# Features are sought along so many lines, which pass through the law.
LINES = 8
# An element widens by at most this factor, or by that where a failed try would cost much.
COARSENING, CAUTIOUS_COARSENING = 5.0, 1.7
# A smaller leak comes from a tail, and not from a law that is on its way.
TAIL_MASS = 0.03
# Edges that serve are moved only if this share of the elements would do.
SAVING = 0.75
MOST_ADAPTATIONS = 200


class Mesher:
    """It looks at the equation at one time, and along lines through some points x of the law."""

    def __init__(self, equation: DriftDiffusion, t: float, x: Floats, meter: Meter) -> None:
        self._equation, self._meter, self._t, self._x = equation, meter, t, x
        events = space_events(equation, equation.terms_inside)
        self._has_features = bool(events.arguments or equation.potentials)
        #: Whether a mesh has needed an edge at a kink, spike or step, or a power at a wall.
        self.has_met_feature, domain = False, equation.domain
        self._limits = np.where(domain.wraps, [domain.low, domain.high], domain.walls).T

    def look_at(self, t: float, x: Floats) -> None:
        self._t, self._x = t, x

    def require_known_steps(self, mesh: Mesh) -> None:
        """A few lines may miss a step that follows no axis, so the equation searches further."""
        if any(np.ptp(axis.levels) for axis in mesh.axes):
            self._equation.check_pairs(self._x)
        elif self._has_features or self._equation.interacts:
            self._equation.check_law(self._t, self._x)

    def require_fixed_steps(self, mesh: Mesh, end: float) -> None:
        """A mesh's weight function holds a diffusion's steps as they are now, until `end`."""
        diffusion = self._equation.diffusion
        if not (self._has_features and diffusion.depends_on_time and diffusion.depends_on_state):
            return
        for t, (k, axis) in product(np.linspace(self._t, end, 6)[1:], enumerate(mesh.axes)):
            pins, jumps = self._features(t, k, axis.edges)
            levels = np.exp((pins <= axis.edges[:-1, None] + 1e-9 * axis.widths[:, None]) @ jumps)
            if not np.allclose(levels, axis.levels):
                raise Unresolved("its diffusion has a step that changes with time")

    def is_open(self, mesh: Mesh) -> Array:
        """Marks the ends (d, 2) that are no wall or seam."""
        return mesh.ends != self._limits

    def around(self, groups: list[Floats], degree: int) -> Mesh:
        """Returns a first mesh, from draws of each part of a law. Narrow parts get own edges."""
        all_edges = []
        for k, (low, high) in enumerate(self._limits):
            marks = [
                np.quantile(x[:, k], [0, 0.05, 0.5, 0.95, 1]) for x in (np.vstack(groups), *groups)
            ]
            edges = marks[0]
            ends = 1.5 * edges[[0, -1]] - 0.5 * edges[[1, -2]]
            edges[[0, -1]] = (low, high) if self._equation.domain.wraps[k] else ends
            for own in marks[1:]:
                element = np.searchsorted(edges[1:-1], own[2])
                edges = (
                    np.union1d(edges, own[::4])
                    if np.ptp(own) < np.diff(edges)[element] / 2
                    else edges
                )
            all_edges.append(np.unique(edges.clip(low, high)))
        return self._built([(edges, np.ones(len(edges) - 1)) for edges in all_edges], degree)

    def _built(self, plans: list[tuple[Floats, Floats]], degree: int) -> Mesh:
        """Takes each axis's edges, and into how many elements each of those should turn."""
        mesh = Mesh(tuple(self._axis(k, *plan, degree) for k, plan in enumerate(plans)))
        if mesh.size > MOST_UNKNOWNS:
            raise Unresolved(f"the law needs over {MOST_UNKNOWNS:,} unknowns")
        return mesh

    def adapted(
        self, mesh: Mesh, demand: Demand, may_coarsen: bool = False, may_shrink: bool = True
    ) -> Mesh:
        """Returns a mesh that should meet the demand. It only grows, unless it `may_coarsen`."""
        plans = []
        for k, (axis, profile) in enumerate(zip(mesh.axes, demand.profiles, strict=True)):
            allowed = demand.allowed(profile)
            counts = wanted_counts(axis, profile, allowed, COARSENING if may_coarsen else 1)
            # Edges stay where they are unless they fail, or many fewer would do.
            if (profile.errors <= allowed).all() and counts.sum() > SAVING * len(counts):
                counts = np.ones(len(counts))
            plans.append(
                self._reboxed(
                    k, axis, counts, demand, demand.accuracy if may_coarsen and may_shrink else None
                )
            )
        return self._built(plans, mesh.degree)

    def raised(
        self, mesh: Mesh, demand: Demand, degree: int, accuracy: float, may_shrink: bool = True
    ) -> Mesh:
        """Returns the elements that just meet a demand, at a higher degree and in a larger box."""
        plans = []
        for k, (axis, profile) in enumerate(zip(mesh.axes, demand.profiles, strict=True)):
            allowed = demand.allowed(profile)
            counts = wanted_counts(axis, profile, 2 * allowed, CAUTIOUS_COARSENING)
            plans.append(self._reboxed(k, axis, counts, demand, accuracy, may_shrink))
        return self._built(plans, degree)

    def widened(self, mesh: Mesh, earlier: Mesh, factor: float) -> Mesh:
        """Moves each end on by a multiple of how far it has moved out, which saves failed tries."""
        moves = (mesh.ends - earlier.ends) * [-1, 1]
        widths = np.array([axis.widths[[0, -1]] for axis in mesh.axes])
        return self.extended(mesh, factor * moves * (moves > widths / 2))

    def extended(self, mesh: Mesh, lengths: Floats) -> Mesh:
        """Moves the ends (d, 2) out by these lengths."""
        plans = []
        for k, axis in enumerate(mesh.axes):
            edges, counts = axis.edges, np.ones(len(axis.widths))
            for side, sign in enumerate((-1, 1)):
                end = edges[-side] + sign * lengths[k, side]
                edges, counts = self._moved(k, side, edges, counts, end)
            plans.append((edges, counts))
        return self._built(plans, mesh.degree)

    def fitted(
        self,
        mesh: Mesh,
        densities: Callable[[Mesh], Floats],
        accuracy: float,
        holds_tails: bool,
        slack: float = 1.0,
    ) -> tuple[Mesh, Floats, Demand]:
        """Adapts a mesh until it resolves a law, and returns it with the law's values."""
        for _ in range(MOST_ADAPTATIONS):
            self._meter.spend(mesh.size, 10)
            given = densities(mesh)
            values = mesh.fitted(given)
            samples, leaks = mesh.spread(values), np.zeros((mesh.dim, 2))
            for k, axis in enumerate(mesh.axes if holds_tails else ()):
                marginal = sums_along(k, given * mesh.weights) / axis.weights.ravel()
                leaks[k] = marginal[[0, -1]] * (axis.widths * axis.levels)[[0, -1]]
            demand = Demand(profiles_of(mesh, samples), leaks * self.is_open(mesh), accuracy, 1.0)
            if demand.excess <= slack:
                return mesh, values, demand
            mesh = self.adapted(mesh, demand)
        raise Unresolved("no mesh resolves the law")

    def _reboxed(
        self,
        k: int,
        axis: Axis,
        counts: Floats,
        demand: Demand,
        accuracy: float | None,
        may_shrink: bool = True,
    ) -> tuple[Floats, Floats]:
        """Moves each end out if it leaks, or else to where the law ends at this `accuracy`."""
        edges, profile = axis.edges, demand.profiles[k]
        noise = max(demand.accuracy / demand.exchanges, 100 * ROUNDING) / 3
        for side, excess in enumerate(() if axis.wraps else demand.leak_excess[k]):
            sign, old, width = 2 * side - 1, edges[-side], axis.widths[-side]
            end = old
            if excess > 1:
                # Where only a tail leaks, too large a box would cost three dimensions dearly.
                is_tail = len(self._limits) == 3 and demand.leaks[k, side] < TAIL_MASS
                end = old + sign * min(
                    escape(axis, profile, side, excess), width / 2 if is_tail else np.inf
                )
            elif accuracy:
                least = max(LEAK_SHARE * accuracy / demand.exchanges, ROUNDING)
                end = reach(axis, profile, side, min(noise, 1e-3), least)
                # A slightly smaller box is not worth a new mesh.
                gain = sign * (old - end)
                end = old if 0 <= gain < (width / 3 if may_shrink else np.inf) else end
            edges, counts = self._moved(k, side, edges, counts, end)
        return edges, counts

    def _moved(
        self, k: int, side: int, edges: Floats, counts: Floats, end: float
    ) -> tuple[Floats, Floats]:
        """Moves one end of an axis. An end that comes near a wall goes onto it."""
        sign, limit, width = 2 * side - 1, self._limits[k, side], np.diff(edges)[-side]
        if end != edges[-side] and sign * (limit - end) < width / 4:
            end = limit
        if end == edges[-side]:
            return edges, counts
        edges, counts = moved_end(edges[::sign], counts[::sign], end)
        return edges[::sign], counts[::sign]

    def _features(self, t: float, k: int, edges: Floats) -> Features:
        if not self._has_features:
            return Features(np.empty(0), np.empty(0))
        pins, jumps = features_along(self._equation, t, k, edges, self._lines)
        # An event at an end, as a root has at a wall, needs no edge of its own.
        margins = 1e-9 * np.diff(edges)[[0, -1]]
        is_inside = (edges[0] + margins[0] < pins) & (pins < edges[-1] - margins[1])
        return Features(pins[is_inside], jumps[is_inside])

    @property
    def _lines(self) -> Floats:
        return self._x[: LINES if self._equation.dim > 1 else 1]

    def _axis(self, k: int, edges: Floats, counts: Floats, degree: int) -> Axis:
        equation, (pins, jumps) = self._equation, self._features(self._t, k, edges)
        wraps, x = bool(equation.domain.wraps[k]), self._lines
        if wraps and jumps.any():
            raise Unresolved("its diffusion or potential steps on a circle")
        edges = placed(edges, counts, pins)
        if not (np.diff(edges) > 1e3 * np.spacing(np.abs(edges[1:]))).all():
            raise Unresolved("the law is too narrow for the digits of its coordinates")
        powers = np.zeros(2)
        for side in np.flatnonzero(edges[[0, -1]] == equation.domain.walls[:, k]):
            step = edges[1 - 3 * side] - edges[-side]
            places = np.resize(self._x, (PARTNER_BLOCK, equation.dim))
            partners = places, np.full(PARTNER_BLOCK, 1 / PARTNER_BLOCK)
            powers[side] = wall_power(equation, self._t, k, edges[-side], step, x, partners)
        levels = np.exp((pins <= edges[:-1, None]) @ jumps)
        self.has_met_feature |= bool(len(pins) or powers.any())
        return Axis(edges, degree, wraps, powers, levels)
