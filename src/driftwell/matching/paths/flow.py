"""A start and the windows that carry it: the law at any time, computed on (n, d) arrays."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import jax
import numpy as np
from scipy.integrate import solve_ivp

from driftwell.core.arrays import Array, Floats
from driftwell.core.errors import warn_of_shortfall
from driftwell.distributions.base import mix
from driftwell.distributions.domains import Periodic
from driftwell.equations.events import just_inside
from driftwell.equations.start import Start
from driftwell.matching.frame import Cloud
from driftwell.matching.paths.integration import FINE, Accuracy, carry, in_blocks
from driftwell.matching.paths.window import Window

# An unrolled law is wrapped from this many standard deviations away.
COPIES_REACH = 5.0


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

    @property
    def wrapping_time(self) -> float:
        """Up to this time, the law is that of the unrolled windows, wrapped around the circles."""
        return max(
            (float(w.clock.end) for w in self.windows if w.unrolled), default=self.start.time
        )

    def move(
        self, branch: int, cloud: Cloud, t_from: float, t_to: float, accuracy: Accuracy = FINE
    ) -> Cloud:
        """Carries a cloud, in x, forwards or backwards along one branch."""
        early, late = sorted((t_from, t_to))
        crossed = [
            w for w in self._branches[branch] if w.clock.start < late and w.clock.end > early
        ]
        for window in crossed if t_from < t_to else reversed(crossed):
            clock = window.clock
            a, b = (clock.phase(np.clip(t, clock.start, clock.end)) for t in (t_from, t_to))
            moved, misses = carry(window, window.pose(a).enter(cloud), a, b, accuracy)
            if accuracy is FINE and misses.any():
                warn_of_shortfall(
                    f"the flow is too steep near t = {clock.start:.4g} to follow "
                    f"{np.count_nonzero(misses):,} of the points, so their results may be wrong"
                )
            cloud = window.pose(b).leave(moved)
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
        _, shares, laws = self._mixture(t, x, with_score=True)
        return _average(shares, [law.score for law in laws]) * self.contains(x)[:, None]

    def velocity(self, t: float, x: Floats) -> Floats:
        velocities = [self._branch_velocity(b, t, x) for b in range(len(self._branches))]
        shares = np.ones((1, len(x))) if len(velocities) == 1 else self._mixture(t, x)[1]
        return _average(shares, velocities) * self.contains(x)[:, None]

    def branch_law(
        self, branch: int, t: float, x: Floats, with_score: bool, accuracy: Accuracy = FINE
    ) -> Cloud:
        """One branch's log density at x, and its score if that is wanted."""
        wrapping = min(t, self.wrapping_time)
        y, change, _ = self.move(branch, Cloud(x, np.zeros(len(x))), t, wrapping, accuracy)
        copies = self.copies(branch, wrapping, y, with_score, accuracy)
        log_density, shares = mix(np.ones(len(copies.position)), copies.log_density)
        score = None
        if with_score:
            there = Cloud(y, log_density, _average(shares, copies.score))
            score = self.move(branch, there, wrapping, t, accuracy).score
        return Cloud(x, log_density - change, score)

    def copies(
        self, branch: int, t: float, x: Floats, with_score: bool = False, accuracy: Accuracy = FINE
    ) -> Cloud:
        """The unrolled law at each point that wraps onto x, for t up to `wrapping_time`.

        Leading axes run over the copies, then x. A flow that is not unrolled has one copy.
        """
        start, points = self.start, x[None]
        if start.unrolled and isinstance(start.domain, Periodic):
            window = next(w for w in self._branches[branch] if t <= w.clock.end)
            pose = window.pose(window.clock.phase(t))
            reach = COPIES_REACH * np.linalg.norm(pose.scale, axis=1)
            points = start.domain.copies(x, pose.mean, reach)
        rows = points.reshape(-1, self.dim)
        back = self.move(branch, Cloud(rows, np.zeros(len(rows))), t, start.time, accuracy)
        origin = Cloud(back.position, *start.parts[branch].log_density_and_score(back.position))
        log_density = (origin.log_density - back.log_density).reshape(points.shape[:2])
        if not with_score:
            return Cloud(points, log_density)
        score = self.move(branch, origin, start.time, t, accuracy).score
        return Cloud(points, log_density, score.reshape(points.shape))

    def transport(self, x: Floats, t_from: float, t_to: float) -> Floats:
        is_one_flow = len(self._branches) == 1 and min(t_from, t_to) >= self.wrapping_time
        if is_one_flow or t_from == t_to:
            return self._fold(self.move(0, Cloud(x), t_from, t_to).position)
        # A point has no branch or copy of its own, so it follows their averaged velocity.
        width = np.min([np.linalg.norm(w.pose(0.0).scale, axis=2).min(0) for w in self.windows], 0)

        def rate(share: float, y: Floats, x: Floats, before: float, after: float) -> Floats:
            t = np.clip(before + share * (after - before), *just_inside(*sorted((before, after))))
            return (
                (after - before) * self.velocity(t, x + y.reshape(x.shape) * width) / width
            ).ravel()

        # The solver controls the mean error, and a few points cross between branches abruptly.
        tolerance = 1e-6 / np.sqrt(len(x))
        # It goes window by window, or it could step over a pulse.
        ends = [
            w.clock.end for w in self.windows if (w.clock.end - t_from) * (t_to - w.clock.end) > 0
        ]
        stops = np.unique(np.r_[t_from, ends, t_to])
        for span in pairwise(stops if t_from < t_to else stops[::-1]):
            path = solve_ivp(
                rate,
                (0, 1),
                np.zeros(x.size),
                t_eval=[1],
                args=(x, *span),
                rtol=tolerance,
                atol=tolerance,
            )
            x = x + path.y.reshape(x.shape) * width
        return self._fold(x)

    def _fold(self, x: Floats) -> Floats:
        return self.start.domain.fold(x) if self.start.domain else x

    @cached_property
    def _branches(self) -> list[list[Window]]:
        return [[w.branch(b) for w in self.windows] for b in range(len(self.start.parts))]

    def _mixture(
        self, t: float, x: Floats, with_score: bool = False
    ) -> tuple[Floats, Floats, list[Cloud]]:
        """The log density, each branch's share of it, and each branch's own law."""
        x = self._fold(x)
        laws = [self.branch_law(b, t, x, with_score) for b in range(len(self._branches))]
        return *mix(self.start.weights, np.array([law.log_density for law in laws])), laws

    def _branch_velocity(self, branch: int, t: float, x: Floats) -> Floats:
        windows = self._branches[branch]
        window = next((w for w in windows if t < w.clock.end), windows[-1])

        def at(points: Floats) -> Floats:
            return in_blocks(
                lambda block: _velocity(window, np.float64(t), block[0]), Cloud(points)
            )

        if not window.unrolled:
            return at(x)
        points, log_densities, _ = self.copies(branch, t, x)
        return _average(mix(np.ones(len(points)), log_densities)[1], [at(y) for y in points])


def _average(shares: Floats, vectors: list[Floats]) -> Floats:
    return (shares[:, :, None] * np.array(vectors)).sum(0)


@jax.jit
def _velocity(window: Window, t: Array, x: Array) -> Array:
    return window.velocity(t, x)[0]
