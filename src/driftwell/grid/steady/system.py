"""An equation that does not change with time, as a matrix on one mesh."""

import numpy as np
from scipy import sparse

from driftwell.core.arrays import Array, Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.grid.limits import Meter, Unresolved
from driftwell.grid.meshes.adaptation import Demand, profiles_of
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.steady.pinned import PinnedSolver
from driftwell.grid.steps.attempt import ASSEMBLY_COST, FIXED_COST, NOISE, crossing_rate
from driftwell.grid.steps.generator import Generator
from driftwell.grid.steps.sides import Side


class System:
    """The operator A on the unknowns' masses, and the ways in which mass leaves.

    Attributes:
        exits: shape (2 d, n), the rate at which each side absorbs each unknown's mass.
        on_walls: shape (2 d, n), the share of each unknown that lies on each side which absorbs.
        leaks, killing: shape (n,), the same for all open sides together, and for the killing.
    """

    def __init__(
        self, equation: DriftDiffusion, mesh: Mesh, sides: list[Side], wells: Floats, meter: Meter
    ) -> None:
        """`wells` has a point in each place where mass may stay for long."""
        meter.spend(mesh.size, ASSEMBLY_COST)
        meter.spend(0, FIXED_COST)
        generator, n = Generator(equation, mesh, sides, None, 0.0), mesh.size
        y = generator.state(np.ones(n))
        self.mesh, self.fields, self._sides = mesh, generator.fields(0.0, y), sides
        self.loses_mass, self._meter = equation.loses_mass, meter
        whole = generator.matrix(0.0, y)
        self.matrix, self.exits = whole[:n, :n], whole[n:, :n]
        self.killing = generator.by_mass(mesh.weights.ravel() * generator.killing(0.0))
        if self.killing.min() < 0:
            raise ValueError("killing must not be negative where there is no horizon: use dw.solve")
        is_met = (mesh.ends == equation.domain.walls.T)[equation.domain.absorbs.T].all()
        if self.loses_mass and is_met and not (self.exits.count_nonzero() or equation.killing):
            raise Unresolved("no path ever ends, since none reaches a wall that absorbs")
        absorption = np.zeros(mesh.weights.size)
        for side in sides:
            absorption[side.rows] += side.rates(self.fields)
        self.leaks = generator.by_mass(absorption)
        self.on_walls = generator.exits.routing[n:] if generator.exits else self.exits
        self._pins = np.unique(self.nodes_near(wells))

    def nodes_near(self, x: Floats) -> Array:
        """Returns an unknown beside each point, and none that is on a side of the mesh."""
        nearest = [
            np.searchsorted(axis.points[:, :-1].ravel(), column).clip(1, axis.size - 2)
            for axis, column in zip(self.mesh.axes, x.T, strict=True)
        ]
        return np.ravel_multi_index(nearest, self.mesh.shape)

    def solver(self, shift: float = 0.0) -> PinnedSolver:
        """Returns a solver for A less this multiple of the identity."""
        losses = np.zeros(self.mesh.size)
        if self.loses_mass or shift:
            losses = self.exits.sum(0) + self.killing + self.leaks + shift
        is_free = abs(self.matrix).sum(0) > 0
        matrix = (self.matrix - sparse.diags_array(shift * is_free)).tocsr()
        return PinnedSolver(matrix, self.mesh, self._pins, losses, self._meter)

    def values(self, y: Floats) -> Floats:
        return y.reshape(self.mesh.shape) / self.mesh.masses

    def crossing_rate(self, y: Floats) -> float:
        return crossing_rate(self.mesh, self.fields, self.values(y / np.abs(y).sum()))

    def stay(self, solver: PinnedSolver, y: Floats) -> float:
        """Returns how long mass stays in a well. A small pin is slow to find, which is no stay."""
        return min(solver.longest_stay, solver.longest_odds / self.crossing_rate(y))

    def demand(self, y: Floats, stay: float, accuracy: float) -> Demand:
        """Returns what some masses ask of the mesh, if they may stay for so long.

        The longer that is, the smaller are the masses on the way out that have to be right.
        """
        mesh, leaks, rate = self.mesh, np.zeros((self.mesh.dim, 2)), self.crossing_rate(y)
        samples = mesh.spread(self.values(y / np.abs(y).sum()))
        profiles, sizes = profiles_of(mesh, samples), profiles_of(mesh, np.abs(samples))
        for side in self._sides:
            k, end = side.axis, side.end
            noise = NOISE * profiles[k].errors[-end] / mesh.axes[k].widths[-end]
            flow = max(side.leak(self.fields, sign * samples, noise) for sign in (1, -1))
            leaks[k, end] = flow * max(stay + 1 / rate, self._time_away(side, samples))
        profiles = [
            size._replace(errors=own.errors) for own, size in zip(profiles, sizes, strict=True)
        ]
        return Demand(profiles, leaks, accuracy, 1 + rate * stay, rounding=0.0)

    def _time_away(self, side: Side, samples: Floats) -> float:
        """Returns how long what leaks would take to come back, which is long in a heavy tail."""
        (drift, noise), k = self.fields, side.axis
        length, masses = (
            np.ptp(self.mesh.ends[k]) / 2,
            np.abs(samples.ravel()[side.rows]) * side.areas,
        )
        speeds = np.abs(drift[side.rows, k]) + noise[side.rows % len(noise), k, k] / length
        return float(length * masses.sum() / (masses @ speeds + 1e-300))
