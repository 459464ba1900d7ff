"""Carries a law from its start to t1 at one degree, and changes the mesh as the law asks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.start import Start
from driftwell.grid.limits import Meter, Unresolved, Unstable
from driftwell.grid.meshes.adaptation import Demand
from driftwell.grid.meshes.coefficients import MeanField
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.meshes.mesher import Mesher
from driftwell.grid.slab import Slab
from driftwell.grid.steps.attempt import (
    HEADROOM,
    MOST_IMPLICIT_DIMENSIONS,
    Attempt,
    attempted,
    crossing_rate,
)
from driftwell.grid.steps.generator import Generator
from driftwell.grid.steps.sides import sides_of

# The first slab lasts while the law crosses this many elements.
FIRST_CROSSINGS = 2.0
# Each slab is longer than the one before by a factor within these limits.
LEAST_GROWTH, MOST_GROWTH = 2.0, 6.0
# On a line, with an operator that stays the same, a slab costs little but its setting up.
MOST_GROWTH_ON_LINE = 25.0
# A slab is shortened if its mesh would have to swell by this factor along each axis.
SWELLING = 2.5
# What was solved before the mesh failed is then kept, if it is this share of the slab.
LEAST_SHARE = 0.2
# A mesh may miss its aim by this factor, or by that at a higher degree, where tries cost more.
SLACK, PLANNED_SLACK = 1.5, 30.0
MOST_ATTEMPTS = 60
# A slab ends if its mass shrinks or grows by these factors, so that the rest keeps its digits.
LEAST_KEPT, MOST_KEPT = 1e-4, 4.0
# A start that touches an absorbing wall forms a thin layer there, so its first slab is shorter.
LAYER_SHARE = 1e-6


class Level(NamedTuple):
    """The polynomials' degree, and the mass by which an element may be wrong."""

    degree: int
    accuracy: float


class Stage(NamedTuple):
    """A slab, and what its law asked of the mesh throughout and at its end.

    `fastest` holds the law's highest speeds.
    """

    slab: Slab
    demand: Demand
    last_demand: Demand
    fastest: Floats


class March:
    """One solve at one level. No step in time crosses one of the `stops`."""

    def __init__(
        self, equation: DriftDiffusion, start: Start, stops: Floats, level: Level, meter: Meter
    ) -> None:
        self._equation, self._start, self._stops = equation, start, stops
        self._level, self._meter, self._rng = level, meter, np.random.default_rng(0)
        draws = equation.domain.fold(start.draw(self._rng, 16))
        self._t, self._mesher = start.time, Mesher(equation, start.time, draws, meter)
        groups = [equation.domain.fold(part.draw(self._rng, 512)) for part in start.components]
        #: A mesh that is known to hold all of the law.
        self._mesh = self._mesher.around(groups, level.degree)
        #: It gives the law at the present time on any mesh.
        self._densities: Callable[[Mesh], Floats] = self._first_densities
        #: The mass that is left, and what each side has absorbed.
        self._fates = np.eye(1 + 2 * equation.dim)[0]
        if equation.killing and start.time:
            rates = [equation.killing_at(0.0, x).mean() for x in groups]
            self._fates[0] = start.weights @ np.exp(-start.time * np.array(rates))

    def explored(self) -> Iterator[Stage]:
        """Yields slabs up to t1, and finds their lengths and meshes by trial."""
        mesher, t1 = self._mesher, self._equation.t1
        mesh, values, demand = self._fitted(self._mesh, SLACK)
        generator = self._generator(mesh, self._t)
        y, masses = generator.state(values), np.abs(mesh.spread(values) * mesh.weights).ravel()
        rate = crossing_rate(mesh, generator.fields(self._t, y), values)
        rate = max(rate, masses @ np.abs(generator.killing(self._t)), 1 / t1)
        touches = y[mesh.size :].sum() > self._level.accuracy / 100
        span = FIRST_CROSSINGS / rate * (LAYER_SHARE if touches else 1)
        return self._explored_from(mesher.adapted(mesh, demand, may_coarsen=True), span)

    def _explored_from(self, mesh: Mesh, span: float) -> Iterator[Stage]:
        mesher, t1, snug = self._mesher, self._equation.t1, mesh
        changes = self._equation.depends_on_time or self._equation.interacts
        most_growth = MOST_GROWTH if changes or mesh.dim > 1 else MOST_GROWTH_ON_LINE
        while True:
            yield (stage := self._advanced(self._found(mesh, span)))
            mesher.require_known_steps((slab := stage.slab).mesh)
            if self._is_over:
                return
            demand = stage.last_demand._replace(exchanges=most_growth * stage.demand.exchanges)
            snug, earlier = mesher.adapted(slab.mesh, demand, may_coarsen=True), snug
            # A law that changes fast is cheaper in short slabs, whose meshes are small.
            growth = most_growth * min(1, 2**snug.dim * snug.size / slab.mesh.size)
            span = min(max(growth, LEAST_GROWTH) * (slab.end - slab.start), t1 - slab.end)
            # Under explicit steps, a box that is too large costs more than a failed try does.
            factor = np.sqrt(span / (slab.end - slab.start)) * (
                snug.dim <= MOST_IMPLICIT_DIMENSIONS
            )
            mesh = mesher.widened(snug, earlier, factor)

    def following(self, coarser: list[Stage]) -> Iterator[Stage]:
        """Yields the slabs of a march at a lower level, solved at this one, and then any others."""
        for plan in coarser:
            while self._t < plan.slab.end and not self._is_over:
                yield self._advanced(self._planned(plan))
        if not self._is_over:
            yield from self._explored_from(self._mesh, 2 * (plan.slab.end - plan.slab.start))

    @property
    def _is_over(self) -> bool:
        """What is left of a law that is nearly all lost could be nothing but error."""
        return bool(self._t >= self._equation.t1 or self._fates[0] <= self._level.accuracy)

    def _planned(self, plan: Stage) -> Stage:
        mesh = self._mesher.raised(plan.slab.mesh, plan.demand, *self._level)
        for _ in range(MOST_ATTEMPTS):
            found = self._attempt(mesh, plan.slab.end, PLANNED_SLACK, HEADROOM * plan.fastest)
            demand = reduce(Demand.joined, found.demands)
            if demand.excess <= PLANNED_SLACK:
                return Stage(found.slab, demand, found.demands[-1], found.fastest)
            mesh = self._mesher.adapted(found.slab.mesh, demand)
        raise Unresolved("no mesh resolves the law")

    def _found(self, mesh: Mesh, span: float) -> Stage:
        """Refines the mesh until it serves for the span, or else shortens that."""
        t, t1, most, fastest = self._t, self._equation.t1, 0.0, np.zeros(mesh.dim)
        for _ in range(MOST_ATTEMPTS):
            end = t1 if t + 1.5 * span >= t1 else t + span
            try:
                slab, times, demands, fastest = self._attempt(mesh, end, SLACK, fastest)
            except Unstable:
                mesh, span, most = self._mesh, (end - t) / 3, 0
                continue
            so_far, end = list(accumulate(demands, Demand.joined)), slab.end
            if so_far[-1].excess <= SLACK:
                return Stage(slab, so_far[-1], demands[-1], fastest)
            good = [demand.excess <= SLACK for demand in so_far].index(False)
            most = most or SWELLING**mesh.dim * slab.mesh.size
            if (mesh := self._mesher.adapted(slab.mesh, so_far[-1])).size <= most:
                continue
            if good and times[good - 1] - t > LEAST_SHARE * (end - t):
                ahead = reduce(Demand.joined, demands[good - 1 : good + 2])
                return Stage(replace(slab, end=times[good - 1]), so_far[good - 1], ahead, fastest)
            span, most = (end - t) / 3, 0
            mesh = self._mesher.adapted(slab.mesh, so_far[np.searchsorted(times - t, span)])
        raise Unresolved("no mesh resolves the law")

    def _attempt(self, mesh: Mesh, end: float, slack: float, fastest: Floats) -> Attempt:
        mesh, values, _ = self._fitted(mesh, slack)
        margin = 1e-9 * (end - self._t)
        inner = self._stops[(self._t + margin < self._stops) & (self._stops < end - margin)]
        stops, generator = np.r_[self._t, inner, end], self._generator(mesh, end)
        # A spike or a pole in the drift holds little mass, and yet must keep its height.
        guess = np.full(mesh.dim, np.inf) if self._mesher.has_met_feature else fastest
        accuracy = self._level.accuracy
        kept = max(LEAST_KEPT, accuracy / self._fates[0]) / 2, MOST_KEPT
        return attempted(generator, values, stops, accuracy, guess, kept, self._meter)

    def _fitted(self, mesh: Mesh, slack: float) -> tuple[Mesh, Floats, Demand]:
        """A mesh may miss a narrow or distant part of the law wholly, which the mass then shows."""
        is_first, accuracy = self._t == self._start.time, self._level.accuracy
        doubt = max(accuracy, 1e-9) + is_first * 5 * np.sqrt(self._equation.initial.error)
        for guess in (mesh, self._mesh):
            mesh, values, demand = self._mesher.fitted(
                guess, self._densities, accuracy, is_first, slack
            )
            if abs((values * mesh.masses).sum() - 1) <= doubt:
                return mesh, values, demand
        raise Unresolved("no mesh holds all of the law")

    def _generator(self, mesh: Mesh, end: float) -> Generator:
        equation, mean_field = self._equation, None
        self._mesher.require_fixed_steps(mesh, end)
        if equation.interacts:
            mean_field = MeanField.of(equation, mesh, self._t, end, self._level.accuracy)
        sides = list(sides_of(mesh, self._mesher.is_open(mesh)))
        return Generator(equation, mesh, sides, mean_field, (self._t + end) / 2)

    def _advanced(self, stage: Stage) -> Stage:
        """Moves on to the stage's end, and returns it with its fates joined to those before."""
        slab = stage.slab.after(self._fates)
        self._fates = slab.fates_at(slab.end)
        mesh, values = slab.mesh, slab.values(slab.end)
        self._t, self._mesh, self._densities = slab.end, mesh, partial(_densities, mesh, values)
        masses = np.abs(mesh.spread(values) * mesh.weights).ravel()
        self._mesher.look_at(slab.end, self._rng.choice(mesh.points, 256, p=masses / masses.sum()))
        return stage._replace(slab=slab)

    def _first_densities(self, mesh: Mesh) -> Floats:
        return np.exp(self._start.log_density(mesh.points)).reshape(mesh.point_shape)


def _densities(source: Mesh, values: Floats, target: Mesh) -> Floats:
    return source.densities_on(target, values)
