"""A start and the windows that carry it: the law at any time, computed on (n, d) arrays."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from scipy.integrate import solve_ivp

from driftwell.core.arrays import Array, Floats
from driftwell.core.distributions import mix
from driftwell.equations.start import Start
from driftwell.matching.frame import Cloud
from driftwell.matching.integration import carry, in_blocks
from driftwell.matching.window import Window


@dataclass(frozen=True)
class Flow:
    start: Start
    windows: list[Window]

    @property
    def dim(self) -> int:
        return self.start.parts[0].dim

    @property
    def end(self) -> float:
        return float(self.windows[-1].clock.end)

    def move(self, branch: int, cloud: Cloud, t_from: float, t_to: float) -> Cloud:
        """Carries a cloud, in x, forwards or backwards along one branch."""
        early, late = sorted((t_from, t_to))
        crossed = [
            w for w in self._branches[branch] if w.clock.start < late and w.clock.end > early
        ]
        for window in crossed if t_from < t_to else reversed(crossed):
            clock = window.clock
            a, b = (clock.phase(np.clip(t, clock.start, clock.end)) for t in (t_from, t_to))
            cloud = window.pose(b).leave(carry(window, window.pose(a).enter(cloud), a, b))
        return cloud

    def trajectories(self, branch: int, x: Floats, times: Floats) -> Floats:
        """Points of a branch's start, at each of the rising `times`."""
        stops = [x]
        for before, after in zip(np.r_[self.start.time, times[:-1]], times, strict=True):
            stops.append(self.move(branch, Cloud(stops[-1]), before, after).position)
        return self._fold(np.stack(stops[1:]))

    def contains(self, x: Floats) -> Array:
        return self.start.domain.contains(x) if self.start.domain else np.ones(x.shape[:-1], bool)

    def log_density(self, t: float, x: Floats) -> Floats:
        return np.where(self.contains(x), self._mixture(t, x)[0], -np.inf)

    def score(self, t: float, x: Floats) -> Floats:
        _, shares, origins = self._mixture(t, x)
        scores = [
            self.move(b, origin, self.start.time, t).score for b, origin in enumerate(origins)
        ]
        return _average(shares, scores) * self.contains(x)[:, None]

    def velocity(self, t: float, x: Floats) -> Floats:
        velocities = [self._branch_velocity(windows, t, x) for windows in self._branches]
        shares = np.ones((1, len(x))) if len(velocities) == 1 else self._mixture(t, x)[1]
        return _average(shares, velocities) * self.contains(x)[:, None]

    def transport(self, x: Floats, t_from: float, t_to: float) -> Floats:
        if len(self._branches) == 1 or t_from == t_to:
            return self._fold(self.move(0, Cloud(x), t_from, t_to).position)
        # A point has no branch of its own, so it follows the branches' averaged velocity.
        width = np.min([np.linalg.norm(w.pose(0.0).scale, axis=2).min(0) for w in self.windows], 0)

        def rate(share: float, y: Floats) -> Floats:
            t = np.clip(t_from + share * (t_to - t_from), self.start.time, self.end)
            return (
                (t_to - t_from) * self.velocity(t, x + y.reshape(x.shape) * width) / width
            ).ravel()

        # The solver controls the mean error, and a few points cross between branches abruptly.
        tolerance = 1e-6 / np.sqrt(len(x))
        path = solve_ivp(rate, (0, 1), np.zeros(x.size), t_eval=[1], rtol=tolerance, atol=tolerance)
        return self._fold(x + path.y.reshape(x.shape) * width)

    def _fold(self, x: Floats) -> Floats:
        return self.start.domain.fold(x) if self.start.domain else x

    @cached_property
    def _branches(self) -> list[list[Window]]:
        return [[w.branch(b) for w in self.windows] for b in range(len(self.start.parts))]

    def _mixture(self, t: float, x: Floats) -> tuple[Floats, Floats, list[Cloud]]:
        """The log density, each branch's share of it, and where each branch's path began."""
        origins, logs, x = [], [], self._fold(x)
        for branch, part in enumerate(self.start.parts):
            origin, change, _ = self.move(branch, Cloud(x, np.zeros(len(x))), t, self.start.time)
            origins.append(Cloud(origin, *part.log_density_and_score(origin)))
            logs.append(origins[-1].log_density - change)
        return *mix(self.start.weights, np.array(logs)), origins

    @staticmethod
    def _branch_velocity(windows: list[Window], t: float, x: Floats) -> Floats:
        window = next((w for w in windows if t < w.clock.end), windows[-1])
        return in_blocks(lambda block: _velocity(window, np.float64(t), block.position), Cloud(x))


def _average(shares: Floats, vectors: list[Floats]) -> Floats:
    return (shares[:, :, None] * np.array(vectors)).sum(0)


@jax.jit
def _velocity(window: Window, t: Array, x: Array) -> Array:
    return window.velocity(t, x)[0]
