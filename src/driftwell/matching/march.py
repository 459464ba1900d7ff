"""One sweep: fits window after window, from the start to t1."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from driftwell.core.arrays import Floats, stack, take, to_host
from driftwell.core.domains import Periodic
from driftwell.core.errors import SolveError
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.audit import Audit, Error
from driftwell.matching.budget import Budget
from driftwell.matching.ensemble import Ensemble
from driftwell.matching.field import Field
from driftwell.matching.flow import Flow
from driftwell.matching.frame import Cloud, Frame
from driftwell.matching.framing import Framing
from driftwell.matching.integration import ROUGH
from driftwell.matching.method import Method
from driftwell.matching.polish import Polisher
from driftwell.matching.training import Trainer, TrainingSet
from driftwell.matching.window import Window

MOST_WINDOWS = 5_000
DIVERGED_ESTIMATE = 2.0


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


class March:
    """Holds what all sweeps of one solve share."""

    def __init__(
        self,
        equation: Equation,
        method: Method,
        start: Start,
        tol: float,
        rng: np.random.Generator,
        budget: Budget,
        watch: Callable[[float, Error], None],
        keep: Callable[[Sweep], None],
    ) -> None:
        """`watch` is called often, with the time reached and the error so far.

        `keep` gets the sweep so far after each window that had all of its training.
        """
        self._equation, self._method, self._start = equation, method, start
        self._rng, self._budget, self._watch, self._keep = rng, budget, watch, keep
        self._first_peers = Ensemble.even(start, rng)
        self._inputs = equation.dim * (2 if isinstance(equation.domain, Periodic) else 1)
        self._framing = Framing(equation, method, start, tol, self._first_peers)
        fields = [method.field(rng, self._inputs) for _ in start.parts]
        if self._inputs == equation.dim > 1:
            directions = self._framing.bending_directions(self._first_peers, rng)
            fields = [field.aligned(rows) for field, rows in zip(fields, directions, strict=True)]
        self._first_field = stack(fields)
        self.timeline = self._framing.timeline

    def sweep(self, guide: Sweep | None, begun: Sweep | None = None) -> Sweep | None:
        """`guide` is the sweep before. Returns None if the budget runs out and there is one.

        The windows of `begun` are taken as they are.
        """
        equation, start, rng, budget = self._equation, self._start, self._rng, self._budget
        known = (w.field for w in (guide.windows if guide else ()))
        self._first_field = next(
            (f.trainable() for f in known if f and _alike(f.trainable(), self._first_field)),
            self._first_field,
        )
        trainer = Trainer(equation, self._method, self._first_field)
        peers, pool = (
            self._first_peers,
            Ensemble.wide(start, rng, budget.pool_size(self._method.paths)),
        )
        polisher = Polisher(equation, start, rng) if self._method.polishes(equation.dim) else None
        blocks = 8 if budget.planned_steps >= 500 else 4
        audit = Audit(equation, start, rng, blocks, times=2 * self._method.times)
        windows: list[Window] = []
        lengths: list[float] = []
        t, length = start.time, np.inf

        def so_far() -> Sweep:
            flow = Flow(start, list(windows))
            return Sweep(flow, np.array(lengths), audit.error, budget.planned_steps)

        while t < equation.t1:
            if guide and budget.exhausted:
                return None
            if fault := self._reason_to_give_up(len(windows), audit.error):
                partial = so_far() if windows else None
                raise SolveError(f"stopped at t = {t:.4g} of {equation.t1:.4g}: {fault}", partial)
            length = guide.length_at(t) if guide else length
            if is_new := not begun or len(windows) >= len(begun.windows):
                last = windows[-1] if windows else None
                window, exact = self._framing.next_window(t, length, peers, last)
                if not exact:
                    window = self._train(trainer, window, windows, pool, peers, guide, audit.error)
            elif begun:
                window = begun.windows[len(windows)]
            span = float(window.clock.end - t)
            length = span * self._slack(window, peers)
            if is_new and length < span / 2 and not guide and not budget.exhausted:
                continue
            if polisher:
                window = polisher.polished(window, peers) if is_new else window
                polisher.cross(window)
            audit.add(window)
            windows.append(window)
            lengths.append(min(length, span))
            t = float(window.clock.end)
            self._watch(t, audit.error)
            if is_new and not budget.exhausted:
                self._keep(so_far())
            if t < equation.t1:
                pool, peers = pool.through(window, ROUGH), peers.through(window)
        return so_far()

    def _reason_to_give_up(self, windows: int, error: Error) -> str | None:
        if error.estimate > DIVERGED_ESTIMATE:
            return f"the solution diverged, with an estimated error of {error.estimate:.2g} nats"
        if windows >= MOST_WINDOWS:
            return f"that took the limit of {MOST_WINDOWS:,} time windows; shorten t1"
        if self._budget.overdue:
            return "the time ran out; raise max_time"
        return None

    def _train(
        self,
        trainer: Trainer,
        window: Window,
        earlier: list[Window],
        pool: Ensemble,
        peers: Ensemble,
        guide: Sweep | None,
        error: Error,
    ) -> Window:
        budget, clock, pose = self._budget, window.clock, window.pose(0.0)
        last = next((w for w in reversed(earlier) if w.field is not None), None)
        trainer.field = self._continued(last, window) if last else self._first_field
        before, after = (self.timeline.progress(float(t)) for t in (clock.start, clock.end))
        left = guide.windows_after(clock.start) if guide else (1 - before) / (after - before)
        steps = budget.open_window(left, first=not last and not self._method.steps)
        data = TrainingSet(
            pose.enter(pool.cloud), pool.weights, pose.enter(peers.cloud), self._start.weights
        )
        try:
            for done in trainer.train(window, data, steps, self._rng):
                if not budget.record(done):
                    break
                self._watch(float(clock.time_and_pace(done / steps)[0]), error)
        except KeyboardInterrupt:
            if budget.interrupted:
                raise
            budget.interrupted = True
        return window._replace(field=to_host(trainer.field))

    def _continued(self, last: Window, window: Window) -> Field:
        assert last.field is not None
        if isinstance(window.domain, Periodic):
            # Periodic inputs follow no affine map, so only the change of pace carries over.
            origin = np.zeros((len(self._start.parts), self._inputs))
            plain = Frame.at_rest(origin, origin[:, None] + np.eye(self._inputs))
            return last.field.continued(plain.pose(last.clock, 1.0), plain.pose(window.clock, 0.0))
        return last.field.continued(last.pose(1.0), window.pose(0.0))

    def _slack(self, window: Window, peers: Ensemble) -> float:
        """The factor by which the window could have been longer."""
        if window.field is None or self._method.steps is not None:
            return 2.0
        z = window.pose(0.0).enter(peers.cloud).position
        # A plain score in place of the carried one, which may be rough.
        cloud = Cloud(z, np.zeros(z.shape[:2]), -z)
        slacks = [self._method.slack(window.branch(b), take(cloud, b)) for b in range(len(z))]
        return float(np.clip(np.nan_to_num(slacks).min(), 0.25, 2.0))


def _alike(first: Field, second: Field) -> bool:
    shapes = [[leaf.shape for leaf in jax.tree.leaves(field)] for field in (first, second)]
    return type(first) is type(second) and shapes[0] == shapes[1]
