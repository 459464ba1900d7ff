"""The probability path that velocity matching computes: a start, carried through time windows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import special

from driftwell.core.arrays import Array, Floats, Rng, to_host
from driftwell.core.compiled import Compiled
from driftwell.core.errors import SolveError
from driftwell.core.storage import Archive
from driftwell.distributions.base import Distribution, mix
from driftwell.distributions.domains import Domain
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.simulation import SimulationState
from driftwell.equations.start import Start
from driftwell.matching.frame import AffineMap, PathPoints
from driftwell.matching.networks.field import InvertibleField
from driftwell.matching.paths import flow_file
from driftwell.matching.paths.backward import crossed_back
from driftwell.matching.paths.integration import FINE, MODERATE, Accuracy, carry, in_blocks
from driftwell.matching.paths.window import Window
from driftwell.solution.error import Error
from driftwell.solution.path import ProbabilityPath, chunks, in_chunks

# An unrolled law is wrapped from this many standard deviations away.
COPIES_REACH = 5.0
# A corrected density takes this many times the steps that an error bound does.
FINENESS = 4


@dataclass(frozen=True, eq=False)
class Flow(ProbabilityPath):
    """Each component of the start follows its own velocity field through the windows.

    The density at x is found by following the path back to the start, and adding up -div v.
    """

    start: Start
    windows: tuple[Window, ...]
    kind = "flow"

    @property
    def is_invertible(self) -> bool:
        return any(isinstance(window.field, InvertibleField) for window in self.windows)

    @cached_property
    def wrapping_time(self) -> float:
        """Up to this time, the law is that of the unrolled windows, wrapped around the circles."""
        return max((w.span.end for w in self.windows if w.unrolled), default=self.t0)

    def log_density(self, t: float, x: Floats) -> Floats:
        return self._mixture(t, x)[0]

    def score(self, t: float, x: Floats) -> Floats:
        _, shares, laws = self._mixture(t, x, with_score=True)
        return _average(shares, [law.score for law in laws])

    def velocity(self, t: float, x: Floats) -> Floats:
        velocities = [self._component_velocity(k, t, x) for k in range(len(self._windows_of))]
        shares = np.ones((1, len(x))) if len(velocities) == 1 else self._mixture(t, x)[1]
        return _average(shares, velocities)

    def draw(self, t: float, n: int, rng: Rng) -> Floats:
        return self.trajectories(np.array([t]), n, rng)[0]

    def trajectories(self, times: Floats, n: int, rng: Rng) -> Floats:
        paths, components = np.empty((len(times), n, self.dim)), self.start.components
        for rows in chunks(n, self.dim):
            block = paths[:, rows]
            labels = rng.choice(len(components), block.shape[1], p=self.start.weights)
            for k in np.unique(labels):
                chosen = np.flatnonzero(labels == k)
                x = components[k].draw(rng, len(chosen))
                block[:, chosen] = list(self.carried(k, x, times))
        return paths

    snapshots = trajectories

    def quadrature(self, times: Floats, n: int, rng: Rng) -> Iterator[tuple[Floats, Floats]]:
        components = enumerate(self.start.components)
        paths = [self.carried(k, part.quadrature(rng, n), times) for k, part in components]
        for points in zip(*paths, strict=True):
            yield np.concatenate(points), self.start.weights.repeat(n) / n

    def tail_quadrature(self, t: float, n: int, rng: Rng) -> tuple[Floats, Floats]:
        points, weights = [], []
        for k, part in enumerate(self.start.components):
            x, own = part.wide_quadrature(rng, n)
            points.append(next(self.carried(k, x, np.array([t]))))
            weights.append(self.start.weights[k] * own / own.sum())
        return np.concatenate(points), np.concatenate(weights)

    def transport(self, x: Floats, t_from: float, t_to: float) -> Floats:
        if len(self._windows_of) == 1 and min(t_from, t_to) >= self.wrapping_time:
            return self._moved(0, t_from, t_to, x)
        # A point has no component or copy of its own, so it follows their averaged velocity.
        return super().transport(x, t_from, t_to)

    def typical_points(self, t: float, n: int, rng: Rng) -> Floats:
        return np.asarray(self._map_at(0, t)(rng.standard_normal((n, self.dim))))

    def stored(self) -> Archive:
        return flow_file.archived(self.start, self.windows)

    @classmethod
    def restored(
        cls, domain: Domain, error: Error, archive: Archive, initial: Distribution | None
    ) -> Self:
        return cls(domain, error, *flow_file.read(archive, domain, initial))

    def true_log_densities(self, equation: DriftDiffusion, t: float, x: Floats, rng: Rng) -> Floats:
        """Each point takes one component, with the chance of its share of the density there."""
        with np.errstate(divide="ignore"):
            shares = np.log(
                self._mixture(t, x)[1] if len(self._windows_of) > 1 else 1 + 0 * x.T[:1]
            )
        labels, logs = (shares + rng.gumbel(size=shares.shape)).argmax(0), np.empty(len(x))

        def follow(k: int, block: Floats) -> Floats:
            if (found := self.run_back(equation, k, t, block, rng, FINENESS)) is None:
                raise SolveError("the equation is too stiff for paths to be run back")
            return found

        for k in np.unique(labels):
            rows = rng.permutation(np.flatnonzero(labels == k))
            logs[rows] = in_blocks(partial(follow, k), x[rows]) - shares[k, rows]
        return logs + np.log(self.start.weights[labels])

    def run_back(
        self,
        equation: DriftDiffusion,
        k: int,
        t: float,
        x: Floats,
        rng: Rng,
        fineness: int,
        give_up: Callable[[], bool] = bool,
    ) -> Floats | None:
        """Returns the logs of unbiased estimates of component k's true density, if it can."""
        windows = [window for window in self._windows_of[k] if window.span.start < t]
        step = np.float64(1e-3 * (t - windows[-1].span.start) if windows else 0)
        walk = SimulationState(np.float64(-t), x, step, np.int64(0))
        logs, seed, wrapping = np.zeros(len(x)), rng.integers(2**31), min(t, self.wrapping_time)
        for window in reversed(windows):
            if self.start.unrolled and min(t, window.span.end) == wrapping:
                # Each path goes on from one of its copies, drawn by its share of the density.
                copies, own, _ = self.copies(k, wrapping, np.asarray(walk.x), False, MODERATE)
                drawn = (own + rng.gumbel(size=own.shape)).argmax(0), np.arange(len(x))
                walk = walk._replace(x=copies[drawn])
                logs = logs + special.logsumexp(own, axis=0) - own[drawn]
            walk, logs = to_host(crossed_back(equation, window, walk, logs, seed, fineness))
            if not walk.t >= -window.span.start or give_up():
                return None
        return logs + self.start.components[k].log_density_and_score(np.asarray(walk.x))[0]

    def move(
        self, k: int, points: PathPoints, t_from: float, t_to: float, accuracy: Accuracy = FINE
    ) -> PathPoints:
        """Carries points, in x, forwards or backwards along the flow of component k."""
        early, late = sorted((t_from, t_to))
        crossed = [w for w in self._windows_of[k] if w.span.start < late and w.span.end > early]
        for window in crossed if t_from < t_to else reversed(crossed):
            span = window.span
            a, b = (span.local_time(np.clip(t, span.start, span.end)) for t in (t_from, t_to))
            moved = carry(window, window.map_at(a).to_z(points), a, b, accuracy)[0]
            points = window.map_at(b).to_x(moved)
        return points

    def carried(self, k: int, x: Floats, times: Floats) -> Iterator[Floats]:
        """Yields where points of component k's start are at each of the rising `times`."""
        for before, after in zip(np.r_[self.t0, times[:-1]], times, strict=True):
            x = in_chunks(partial(self._moved, k, before, after), x, (self.dim,))
            yield self.domain.fold(x)

    def component_law(
        self, k: int, t: float, x: Array, with_score: bool, accuracy: Accuracy = FINE
    ) -> PathPoints:
        """Returns the log density of component k at x, and its score if that is wanted."""
        wrapping = min(t, self.wrapping_time)
        y, change, _ = self.move(k, PathPoints(x, np.zeros(len(x))), t, wrapping, accuracy)
        copies = self.copies(k, wrapping, np.asarray(y), with_score, accuracy)
        log_density, shares = mix(np.ones(len(copies.position)), copies.log_density)
        score = None
        if with_score:
            there = PathPoints(y, log_density, _average(shares, copies.score))
            score = self.move(k, there, wrapping, t, accuracy).score
        return PathPoints(x, log_density - change, score)

    def copies(
        self, k: int, t: float, x: Floats, with_score: bool = False, accuracy: Accuracy = FINE
    ) -> PathPoints:
        """Returns the unrolled law at each point that wraps onto x, for t up to `wrapping_time`.

        Leading axes run over the copies, then x. A flow that is not unrolled has one copy.
        """
        points = x[None]
        if self.start.unrolled:
            affine = self._map_at(k, t)
            reach = COPIES_REACH * np.linalg.norm(affine.scale, axis=1)
            points = self.domain.copies(x, np.asarray(affine.mean), reach)
        rows = points.reshape(-1, self.dim)
        y, change, _ = self.move(k, PathPoints(rows, np.zeros(len(rows))), t, self.t0, accuracy)
        origin = PathPoints(y, *self.start.components[k].log_density_and_score(np.asarray(y)))
        log_density = (origin.log_density - change).reshape(points.shape[:2])
        if not with_score:
            return PathPoints(points, log_density)
        score = self.move(k, origin, self.t0, t, accuracy).score
        return PathPoints(points, log_density, score.reshape(points.shape))

    @cached_property
    def _windows_of(self) -> list[list[Window]]:
        return [[w.component(k) for w in self.windows] for k in range(len(self.start.weights))]

    def _map_at(self, k: int, t: float) -> AffineMap:
        window = self.windows[int(np.searchsorted(self.error.times[1:], t))].component(k)
        return window.map_at(window.span.local_time(t))

    def _moved(self, k: int, t_from: float, t_to: float, x: Floats) -> Floats:
        return np.asarray(self.move(k, PathPoints(x), t_from, t_to).position)

    def _mixture(
        self, t: float, x: Floats, with_score: bool = False
    ) -> tuple[Floats, Floats, list[PathPoints]]:
        """Returns the log density, each component's share of it, and each component's own law."""
        laws = [self.component_law(k, t, x, with_score) for k in range(len(self._windows_of))]
        return *mix(self.start.weights, np.array([law.log_density for law in laws])), laws

    def _component_velocity(self, k: int, t: float, x: Floats) -> Floats:
        windows = self._windows_of[k]
        window = next((w for w in windows if t < w.span.end), windows[-1])
        at = partial(in_blocks, lambda block: _velocity(window, np.float64(t), block))
        if not window.unrolled:
            return at(x)
        points, log_densities, _ = self.copies(k, t, x)
        return _average(mix(np.ones(len(points)), log_densities)[1], [at(y) for y in points])


def _average(shares: Floats, vectors: list[Floats]) -> Floats:
    return (shares[:, :, None] * np.array(vectors)).sum(0)


@Compiled
def _velocity(window: Window, t: Array, x: Array) -> Array:
    return window.velocity(t, x)[0]
