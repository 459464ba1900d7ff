"""One sweep: fits window after window, from the start to t1."""

from collections.abc import Callable

import jax
import numpy as np

from driftwell.core.arrays import stack, to_host
from driftwell.core.errors import SolveError
from driftwell.distributions.domains import Periodic
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.error.residual_integral import Error
from driftwell.matching.frame import Frame
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.points import Ensemble
from driftwell.matching.paths.window import Window
from driftwell.matching.track import Sweep, Track
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.method import Method
from driftwell.matching.training.steps import Trainer
from driftwell.matching.windows.planning import Framing
from driftwell.matching.windows.timeline import MOST_WINDOWS

DIVERGED_ESTIMATE = 2.0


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
        peers = Ensemble.even(start, rng)
        self._inputs = equation.dim * (2 if isinstance(equation.domain, Periodic) else 1)
        self._framing = Framing(equation, method, start, tol, peers)
        if self._inputs == equation.dim > 1:
            directions = self._framing.bending_directions(peers, rng)
            fields = [method.aligned_field(rng, bases) for bases in directions]
        else:
            fields = [method.field(rng, self._inputs) for _ in start.parts]
        self._first_field = stack(fields)
        self.timeline, self.coverage = self._framing.timeline, self._framing.coverage

    def sweep(self, guide: Sweep | None, begun: Sweep | None = None) -> Sweep | None:
        """`guide` is the sweep before. Returns None if the budget runs out and there is one.

        The windows of `begun` are taken as they are.
        """
        equation, method, budget = self._equation, self._method, self._budget
        guiding, resumed = _first_trained(guide), _first_trained(begun)
        if resumed:
            # It keeps its own network, which another seed may have sized otherwise.
            self._first_field = resumed
        elif guiding and _alike(guiding, self._first_field):
            self._first_field = guiding
        trainer, steps = Trainer(equation, method, self._first_field), budget.planned_steps
        # Stored windows may go on from a start that was not unrolled.
        stored = begun.flow.start if begun else self._start
        start = self._start._replace(parts=stored.parts, unrolled=stored.unrolled)
        track = Track(equation, method, start, Ensemble.even(start, self._rng), steps, self._rng)
        length = np.inf
        for window in begun.windows if begun else ():
            track.add(window, length := track.fitting_length(window, self.coverage.has_obstacles))
        while (t := track.time) < equation.t1:
            if guide and budget.exhausted:
                return None
            if fault := self._reason_to_give_up(len(track.windows), track.error):
                partial = track.so_far() if track.windows else None
                raise SolveError(f"stopped at t = {t:.4g} of {equation.t1:.4g}: {fault}", partial)
            length = guide.length_at(t) if guide else length
            last = track.windows[-1] if track.windows else None
            window, exact = self._framing.next_window(t, length, track.peers, track.wide, last)
            track.enter(window)
            window = window if exact else self._trained(window, trainer, track, guide)
            planned, length = length, track.fitting_length(window, self.coverage.has_obstacles)
            if length < (window.clock.end - t) / 2 and not guide and not budget.exhausted:
                continue
            track.add(track.polished(window), length)
            # A window that a jump cut short says nothing of how long the next can be.
            length = max(length, planned) if track.time in self.timeline.jumps else length
            self._watch(track.time, track.error)
            if not budget.exhausted:
                self._keep(track.so_far())
        return track.so_far()

    def _reason_to_give_up(self, windows: int, error: Error) -> str | None:
        if error.estimate > DIVERGED_ESTIMATE:
            return f"the solution diverged, with an estimated error of {error.estimate:.2g} nats"
        if windows >= MOST_WINDOWS:
            return f"that took the limit of {MOST_WINDOWS:,} time windows; shorten t1"
        if self._budget.overdue:
            return "the time ran out; raise max_time"
        return None

    def _trained(
        self, window: Window, trainer: Trainer, track: Track, guide: Sweep | None
    ) -> Window:
        budget, clock, error = self._budget, window.clock, track.error
        last = next((w for w in reversed(track.windows) if w.field is not None), None)
        trainer.field = self._continued(last, window) if last else self._first_field
        before, after = (self.timeline.progress(float(t)) for t in (clock.start, clock.end))
        left = guide.windows_after(clock.start) if guide else (1 - before) / (after - before)
        steps = budget.open_window(left, first=not last and not self._method.steps)
        for done in trainer.train(window, track.training_set(window), steps, self._rng):
            if not budget.record(done):
                break
            self._watch(float(clock.time_and_pace(done / steps)[0]), error)
        return window._replace(field=to_host(trainer.field))

    def _continued(self, last: Window, window: Window) -> Field:
        assert last.field is not None
        if window.unrolled:
            old, new = (w.frame.padded(self._inputs) for w in (last, window))
            return last.field.continued(old.pose(last.clock, 1.0), new.pose(window.clock, 0.0))
        if isinstance(window.domain, Periodic):
            # Periodic inputs follow no affine map, so only the change of pace carries over.
            origin = np.zeros((len(self._start.parts), self._inputs))
            plain = Frame.at_rest(origin, origin[:, None] + np.eye(self._inputs))
            return last.field.continued(plain.pose(last.clock, 1.0), plain.pose(window.clock, 0.0))
        return last.field.continued(last.pose(1.0), window.pose(0.0))


def _first_trained(sweep: Sweep | None) -> Field | None:
    fields = (window.field for window in (sweep.windows if sweep else ()))
    return next((field.trainable() for field in fields if field), None)


def _alike(first: Field, second: Field) -> bool:
    shapes = [[leaf.shape for leaf in jax.tree.leaves(field)] for field in (first, second)]
    return type(first) is type(second) and shapes[0] == shapes[1]
