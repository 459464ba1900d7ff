"""The windows of one sweep so far, and the points that have followed them."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, take
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.error.residual_integral import Audit, Error
from driftwell.matching.frame import Cloud
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK, ROUGH
from driftwell.matching.paths.points import Ensemble, carry_branches
from driftwell.matching.paths.window import Window
from driftwell.matching.training.gauss_newton import Polisher
from driftwell.matching.training.method import Method
from driftwell.matching.training.steps import TrainingSet

# A sweep with this many steps a window is accurate enough to be worth twice the audit.
LONG_TRAINING = 500
# The pool is large enough that training sees each point about this often.
VISITS, SMALLEST_POOL, LARGEST_POOL = 8, 2**13, 2**17
# In widths. A law that went further in one window could pass an obstacle between two checks.
LONGEST_TRAVEL = 8.0


class Sweep(NamedTuple):
    """`lengths` are what each window should have been, in hindsight, and `steps` its training."""

    flow: Flow
    lengths: Floats
    error: Error
    steps: int

    @property
    def windows(self) -> list[Window]:
        return self.flow.windows

    def length_at(self, t: float) -> float:
        ends = [window.clock.end for window in self.windows]
        return float(self.lengths[np.searchsorted(ends, t, side="right")])

    def windows_after(self, t: float) -> float:
        """How many trained windows a sweep of these lengths needs from t on."""
        return sum(
            max(0.0, window.clock.end - max(t, window.clock.start)) / length
            for window, length in zip(self.windows, self.lengths, strict=True)
            if window.field is not None
        )


class Track:
    """`peers` are even points of the law at `time`, and `steps` is each window's training."""

    def __init__(
        self,
        equation: Equation,
        method: Method,
        start: Start,
        peers: Ensemble,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self._equation, self._method, self._start, self._steps = equation, method, start, steps
        size = int(np.clip(steps * method.paths // VISITS, SMALLEST_POOL, LARGEST_POOL))
        self._pool = Ensemble.wide(start, rng, (size // BLOCK + method.paths // BLOCK) * BLOCK)
        self._polisher = Polisher(equation, start, rng) if method.polishes(equation.dim) else None
        blocks = 8 if steps >= LONG_TRAINING else 4
        self._audit = Audit(equation, start, rng, blocks, times=2 * method.times)
        self._lengths: list[float] = []
        self.windows: list[Window] = []
        self._unrolled = start.unrolled
        self.peers: Ensemble
        self._arrive(start.time, peers)

    @property
    def error(self) -> Error:
        return self._audit.error

    @property
    def wide(self) -> Ensemble:
        """One block of weighted points that reach far into the tails of the law at `time`."""
        return take(self._pool, (slice(None), slice(BLOCK)))

    def so_far(self) -> Sweep:
        flow = Flow(self._start, list(self.windows))
        return Sweep(flow, np.array(self._lengths), self.error, self._steps)

    def enter(self, window: Window) -> None:
        """Wraps all points around the circles, if `window` is the first that is not unrolled."""
        if self._unrolled and not window.unrolled:
            flow, self._unrolled = Flow(self._start, self.windows), False
            self._pool, self.peers = (e.wrapped(flow, self.time) for e in (self._pool, self.peers))
            self._audit.wrap(flow)
            if self._polisher:
                self._polisher.wrap(flow)

    def training_set(self, window: Window) -> TrainingSet:
        pose, pool = window.pose(0.0), self._pool
        peers = pose.enter(self.peers.cloud)
        return TrainingSet(pose.enter(pool.cloud), pool.weights, peers, self._start.weights)

    def fitting_length(self, window: Window, has_obstacles: bool) -> float:
        """How long the next window could have been."""
        span = float(window.clock.end - self.time)
        if window.field is None or self._method.steps is not None:
            return 2 * span
        z = window.pose(0.0).enter(self.peers.cloud).position
        # A plain score in place of the carried one, which may be rough.
        cloud = Cloud(z, np.zeros(z.shape[:2]), -z)
        slacks = [self._method.slack(window.branch(b), take(cloud, b)) for b in range(len(z))]
        if has_obstacles:
            ends = carry_branches(window, cloud, 0.0, 1.0, ROUGH)[0].position
            slacks.append(LONGEST_TRAVEL / (np.abs(np.median(ends - z, axis=1)).max() + 1e-9))
        return span * float(np.clip(np.nan_to_num(slacks).min(), 0.25, 2.0))

    def polished(self, window: Window) -> Window:
        return self._polisher.polished(window, self.peers) if self._polisher else window

    def add(self, window: Window, fitting_length: float) -> None:
        self.enter(window)
        self._audit.add(window)
        self.windows.append(window)
        self._lengths.append(min(fitting_length, float(window.clock.end - self.time)))
        self._arrive(float(window.clock.end), self.peers.through(window))
        if self.time < self._equation.t1:
            self._pool = self._pool.through(window, ROUGH)
            if self._polisher:
                self._polisher.cross(window)

    def _arrive(self, time: float, peers: Ensemble) -> None:
        self.time, self.peers = time, peers
        self._equation.check_law(time, np.concatenate(peers.cloud.position))
