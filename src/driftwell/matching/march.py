"""One sweep: fits window after window, from the start to t1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, stack, take, to_host
from driftwell.core.errors import SolveError
from driftwell.equations.base import Equation, Law, Start
from driftwell.matching import closure
from driftwell.matching.audit import Audit, Error
from driftwell.matching.budget import Budget
from driftwell.matching.ensemble import Ensemble
from driftwell.matching.frame import Clock, Cloud, Frame
from driftwell.matching.integration import BLOCK, ROUGH, carry_in_steps
from driftwell.matching.method import Method
from driftwell.matching.residual import Crowd
from driftwell.matching.timeline import Timeline, scan_timeline
from driftwell.matching.training import Trainer, TrainingSet
from driftwell.matching.window import Window

MOST_WINDOWS = 5_000
DIVERGED_ESTIMATE = 2.0
# The frame moves only if its motion is this much larger, in energy, than what remains. Otherwise
# it rests, so that features learnt in one window are still in place in the next.
AFFINE_DOMINANCE = 20.0
# A window is as long as one fifth-order step can cross with this error, for 95% of the points.
STRAIN = 1e-3


class Sweep(NamedTuple):
    """`lengths` are what each window should have been, in hindsight."""

    windows: list[Window]
    lengths: Floats
    error: Error

    def length_at(self, t: float) -> float:
        ends = [window.clock.end for window in self.windows]
        return float(self.lengths[np.searchsorted(ends, t, side="right")])

    def windows_after(self, t: float) -> float:
        """How many trained windows a sweep of these lengths needs from t on."""
        return sum(
            max(0.0, clock.end - max(t, clock.start)) / length
            for (clock, _, field), length in zip(self.windows, self.lengths, strict=True)
            if field is not None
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
    ) -> None:
        """`watch` is called often, with the time reached and the error so far."""
        self._equation, self._method, self._start, self._tol = equation, method, start, tol
        self._rng, self._budget, self._watch = rng, budget, watch
        self._first_peers = Ensemble.even(start, rng)
        self._first_field = stack([method.field(rng, equation.dim) for _ in start.parts])
        self.timeline = self._survey()

    def sweep(self, guide: Sweep | None) -> Sweep | None:
        """`guide` is the sweep before. Returns None if the budget runs out and there is one."""
        equation, start, rng, budget = self._equation, self._start, self._rng, self._budget
        trainer = Trainer(equation, self._method, self._first_field)
        pool = Ensemble.wide(start, rng, budget.pool_size(self._method.paths))
        blocks = 8 if budget.planned_steps >= 500 else 4
        audit = Audit(equation, start, rng, blocks, times=2 * self._method.times)
        peers, windows, lengths = self._first_peers, [], []
        last_trained: Window | None = None
        t, length = start.time, np.inf
        while t < equation.t1:
            if guide and budget.exhausted:
                return None
            if fault := self._reason_to_give_up(len(windows), audit.error):
                partial = Sweep(windows, np.array(lengths), audit.error) if windows else None
                raise SolveError(f"stopped at t = {t:.4g} of {equation.t1:.4g}: {fault}", partial)
            length = guide.length_at(t) if guide else length
            guess = windows[-1].pose(1.0).scale if windows else None
            window, exact = self._frame(t, length, peers, guess)
            span = float(window.clock.end - t)
            if not exact:
                if last_trained:
                    trainer.field = trainer.field.continued(
                        last_trained.pose(1.0), window.pose(0.0)
                    )
                left = guide.windows_after(t) if guide else self._windows_after(window.clock)
                steps = budget.open_window(left, first=not last_trained and not self._method.steps)
                window = self._train(trainer, window, pool, peers, steps, audit.error)
            ideal = span * self._slack(window, peers)
            if ideal < span / 2 and not guide and not budget.exhausted:
                length, trainer.field = (
                    ideal,
                    last_trained.field if last_trained else self._first_field,
                )
                continue
            if not exact:
                if not last_trained:
                    self._first_field = window.field
                last_trained, trainer.field = window, window.field
            audit.add(window)
            self._watch(float(window.clock.end), audit.error)
            windows.append(window)
            lengths.append(min(ideal, span))
            t, length = float(window.clock.end), ideal
            if t < equation.t1:
                pool, peers = pool.through(window, ROUGH), peers.through(window)
        return Sweep(windows, np.array(lengths), audit.error)

    def _reason_to_give_up(self, windows: int, error: Error) -> str | None:
        if error.estimate > DIVERGED_ESTIMATE:
            return f"the solution diverged, with an estimated error of {error.estimate:.2g} nats"
        if windows >= MOST_WINDOWS:
            return f"that took the limit of {MOST_WINDOWS:,} time windows; shorten t1"
        if self._budget.overdue:
            return "the time ran out; raise max_time"
        return None

    def _survey(self) -> Timeline:
        """The first time scale is the time in which the start changes by about its own width."""
        equation, start, peers = self._equation, self._start, self._first_peers
        span = equation.t1 - start.time
        window = Window(_even_clock(start.time, equation.t1), peers.resting_frame(None))
        split = self._split(window, peers, [0.0])
        if not np.isfinite(split.affine_energy):
            raise ValueError(
                "the equation's velocity must be finite, found NaN or infinity at the start"
            )
        rate = max(np.linalg.norm(m, 2, axis=(2, 3)).max() for m in (split.linear, split.stiffness))
        rate = max(rate, 3 * split.steepness)
        few = take(peers.cloud, (0, slice(0, 6, 2)))
        crowd = Crowd.of(peers.cloud.position[:, :8], start.weights)
        law = Law(few.log_density, few.score, *crowd)
        return scan_timeline(equation, start.time, span / max(1.0, 2 * rate), few.position, law)

    def _split(
        self, window: Window, peers: Ensemble, phases: Floats | list[float]
    ) -> closure.Split:
        cloud = window.pose(0.0).enter(peers.cloud)
        return closure.split_residual(self._equation, window, cloud, self._start.weights, phases)

    def _frame(
        self, t: float, length: float, peers: Ensemble, guess: Floats | None
    ) -> tuple[Window, bool]:
        """The next window without its field, and whether it is good enough as it is."""
        equation = self._equation
        if self._method.steps is not None:
            origin = np.zeros((len(self._start.parts), equation.dim))
            units = Frame.at_rest(origin, origin[:, None] + np.eye(equation.dim))
            return Window(_even_clock(t, equation.t1), units), False
        rest, failures = peers.resting_frame(guess), 0
        while length > 1e-12 * (t + self.timeline.time_scale):
            resting = Window(self.timeline.clock(t, length), rest)
            end = float(resting.clock.end)
            negligible = self._tol / 20 * (self.timeline.progress(end) - self.timeline.progress(t))
            split = self._split(resting, peers, closure.CHECKS)
            curved = split.rest_energy > negligible
            if curved and (
                split.affine_energy < AFFINE_DOMINANCE * split.rest_energy or failures > 2
            ):
                return resting, False
            cloud = resting.pose(0.0).enter(peers.cloud)
            moving = closure.follow(equation, resting, cloud, self._start.weights, negligible / 1e4)
            if moving is not None:
                split = self._split(moving, peers, closure.CHECKS)
                if split.affine_energy <= negligible / 100 + split.rest_energy < np.inf:
                    return moving, split.rest_energy <= negligible
            length, failures = (end - t) / 2, failures + 1
        raise SolveError(f"the solution diverged at t = {t:.4g}: its velocity grows without limit")

    def _windows_after(self, clock: Clock) -> float:
        before, after = (self.timeline.progress(float(t)) for t in (clock.start, clock.end))
        return (1 - before) / (after - before)

    def _train(
        self,
        trainer: Trainer,
        window: Window,
        pool: Ensemble,
        peers: Ensemble,
        steps: int,
        error: Error,
    ) -> Window:
        pose = window.pose(0.0)
        data = TrainingSet(
            pose.enter(pool.cloud), pool.weights, pose.enter(peers.cloud), self._start.weights
        )
        try:
            for done in trainer.train(window, data, steps, self._rng):
                if not self._budget.record(done):
                    break
                self._watch(float(window.clock.time_and_pace(done / steps)[0]), error)
        except KeyboardInterrupt:
            if self._budget.interrupted:
                raise
            self._budget.interrupted = True
        return window._replace(field=to_host(trainer.field))

    def _slack(self, window: Window, peers: Ensemble) -> float:
        """The factor by which the window could have been longer."""
        if window.field is None or self._method.steps is not None:
            return 2.0
        cloud = window.pose(0.0).enter(peers.cloud)
        # Zeros in place of the carried score, which may be rough, keep to one compiled program.
        cloud = Cloud(cloud.position, np.zeros((len(cloud.position), BLOCK)), -cloud.position)
        errors = [
            carry_in_steps(window.branch(b), take(cloud, b), 0.0, 1.0, 1)[1]
            for b in range(len(cloud.position))
        ]
        strain = np.quantile(np.nan_to_num(errors, nan=1e9), 0.95, axis=1).max()
        return float(np.clip((STRAIN / (strain + 1e-30)) ** 0.2, 0.25, 2.0))


def _even_clock(start: float, end: float) -> Clock:
    return Clock(*map(np.float64, (start, end, 1e-9)))
