"""The probability path that a smooth log density gives, one time window after another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import jax
import numpy as np
from scipy import special

from driftwell.core.arrays import Floats, Rng, concatenate, slices, take
from driftwell.core.runge_kutta import classic_step
from driftwell.core.storage import Archive
from driftwell.core.threads import compiled_code_threads, serial_blas
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain
from driftwell.distributions.hamiltonian import Target
from driftwell.distributions.population import Population
from driftwell.distributions.tempering import Proposal, tempered, tempered_draws
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, as_sde
from driftwell.equations.events import just_inside
from driftwell.equations.first_step import start_of
from driftwell.matching.density.paths import BLOCK, INTERVALS, Stepping, followed
from driftwell.matching.density.queries import LARGE_BLOCK, score_at, target_of, velocity_at
from driftwell.matching.density.tails import tail_power
from driftwell.matching.density.trained_window import (
    TrainedWindow,
    packed_windows,
    unpacked_windows,
)
from driftwell.solution.error import Error
from driftwell.solution.path import ProbabilityPath

# Draws are made in groups of between these sizes.
LEAST_GROUP, LARGEST_GROUP = 2_048, 8_192
MOST_DRAWN_TIMES = 8


@dataclass(frozen=True, eq=False)
class DensityPath(ProbabilityPath):
    """Each window holds the log density g itself. The velocity is b - div D - D grad g.

    Attributes:
        start_tol: the tolerance to which a rough start took its first step.
        equation: it gives b and D. Without it, a stored fit does.
    """

    trained: tuple[TrainedWindow, ...]
    start_tol: float
    equation: DriftDiffusion | None = None
    kind = "density"

    @property
    def rounds(self) -> int:
        """The rounds of training that went into these windows."""
        return sum(each.record.rounds for each in self.trained)

    def log_density(self, t: float, x: Floats) -> Floats:
        window = self._at(t).window
        return window.host_log_density(float(window.local_time(t)), x)

    def score(self, t: float, x: Floats) -> Floats:
        return score_at(self._at(t).window, t, x)

    def velocity(self, t: float, x: Floats) -> Floats:
        return self._velocity(self._at(t), t, x)

    def draw(self, t: float, n: int, rng: Rng) -> Floats:
        return self._in_groups(tempered_draws, t, n, rng)

    def quadrature(self, times: Floats, n: int, rng: Rng) -> Iterator[tuple[Floats, Floats]]:
        power = tail_power(self.dim)

        def weighted(target: Target, proposal: Proposal, n: int, rng: Rng) -> Population:
            return tempered(target, power, proposal, n, rng)[0]

        for t in times:
            x, weights = self._in_groups(weighted, t, n, rng)
            x = self.domain.fold(x)
            weights = weights * special.softmax((1 - power) * self.log_density(t, x))
            yield x, weights / weights.sum()

    def transport(self, x: Floats, t_from: float, t_to: float) -> Floats:
        """Takes Runge-Kutta steps, as many in each window as its backward paths took."""
        edges = np.clip(self.error.times, min(t_from, t_to), max(t_from, t_to))
        crossed = np.flatnonzero(np.diff(edges))[:: 1 if t_from < t_to else -1]

        def carried(x: Floats) -> Floats:
            for k in crossed:
                trained, early, late = self.trained[k], edges[k], edges[k + 1]
                window, steps = trained.window, INTERVALS * (trained.record.steps + 1) // 2
                count = int(np.ceil(steps * (late - early) / (window.end - window.start)))
                stops = np.linspace(early, late, count + 1)[:: 1 if t_from < t_to else -1]
                velocity = partial(self._velocity, trained)
                for before, after in pairwise(stops):
                    step = classic_step(velocity, before, after - before, x, velocity(before, x))
                    x = self.domain.reflect(step[0])
            return x

        with compiled_code_threads() as threads, serial_blas():
            blocks = (x[rows] for rows in slices(len(x), LARGE_BLOCK))
            return np.concatenate([x[:0], *threads.map(carried, blocks)])

    def snapshots(self, times: Floats, n: int, rng: Rng) -> Floats:
        """Draws cost more than steps, so many times are reached along the flow."""
        many = len(times) > MOST_DRAWN_TIMES
        return self.trajectories(times, n, rng) if many else super().snapshots(times, n, rng)

    def typical_points(self, t: float, n: int, rng: Rng) -> Floats:
        window, anchors, *_ = self._at(t)
        return rng.choice(window.to_x(float(window.local_time(t)), anchors), n)

    def true_log_densities(self, equation: DriftDiffusion, t: float, x: Floats, rng: Rng) -> Floats:
        start = start_of(equation, self.start_tol, may_unroll=False)
        stepping, crossed = Stepping.of(equation), self.trained[: self._index(t) + 1]
        resident = jax.device_put((equation, [each.window for each in crossed]))
        size = BLOCK if len(x) < 4 * LARGE_BLOCK else LARGE_BLOCK

        def follow(rows: slice, rng: Rng) -> Floats:
            y, logs = np.resize(x[rows], (size, self.dim)), np.zeros(size)
            for (window, _, record, _), placed in zip(
                crossed[::-1], resident[1][::-1], strict=True
            ):
                end = min(t, window.end)
                own = stepping._replace(steps=record.steps, reach=record.reach)
                logs += window.host_log_density(float(window.local_time(end)), y)
                y, integral = followed(resident[0], own, placed, (end, window.start), y, rng)
                logs -= integral + window.host_log_density(0.0, y)
            return (logs + start.log_density(y))[: len(x[rows])]

        blocks = slices(len(x), size)
        with compiled_code_threads() as threads, serial_blas(), np.errstate(all="ignore"):
            return np.concatenate(list(threads.map(follow, blocks, rng.spawn(len(blocks)))))

    def given(self, equation: Equation) -> Self:
        return replace(self, equation=as_sde(equation))

    def stored(self) -> Archive:
        return Archive({"start_tol": self.start_tol}, packed_windows(self.trained))

    @classmethod
    def restored(
        cls, domain: Domain, error: Error, archive: Archive, initial: Distribution | None
    ) -> Self:
        windows = unpacked_windows(archive.arrays, error.times, domain)
        return cls(domain, error, windows, float(archive.header["start_tol"]))

    def _velocity(self, trained: TrainedWindow, t: float, x: Floats) -> Floats:
        window = trained.window
        if self.equation is None:
            velocity = trained.velocity_fit().velocity(window, t, x)
        else:
            velocity = velocity_at(self.equation, window, np.clip(t, *just_inside(*window[:2])), x)
        # What the network would let through a wall is error.
        return self.domain.along_walls(x, velocity)

    def _index(self, t: float) -> int:
        return int(np.searchsorted(self.error.times[1:-1], t, side="right"))

    def _at(self, t: float) -> TrainedWindow:
        return self.trained[self._index(t)]

    def _in_groups[Rows](
        self, make: Callable[[Target, Proposal, int, Rng], Rows], t: float, n: int, rng: Rng
    ) -> Rows:
        """Makes n points of the law at t, in groups that run side by side."""
        window, groups = self._at(t).window, max(2, -(-n // LARGEST_GROUP))
        size = max(LEAST_GROUP, LARGE_BLOCK * -(-n // (groups * LARGE_BLOCK)))
        target = target_of(window, float(window.local_time(t)))
        with compiled_code_threads() as threads, serial_blas():
            proposal = self._at(t).proposal(float(window.local_time(t)))
            parts = threads.map(partial(make, target, proposal, size), rng.spawn(groups))
            return take(concatenate(list(parts)), slice(n))
