"""Chooses each window's span of time and its frame."""

import numpy as np

from driftwell.core.arrays import Rng
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import require_sde
from driftwell.equations.first_step import start_of
from driftwell.matching.frame import TimeSpan
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import residuals
from driftwell.matching.paths.window import Window
from driftwell.matching.windows.affine_collocation import CHECKS, affine_part, follow_affine_part
from driftwell.matching.windows.change_search import ChangeSearch, Cut
from driftwell.matching.windows.timeline import MOST_WINDOWS, Timeline
from driftwell.matching.windows.whitening import has_heavy_tails, whitening_frame, without_tails

# The frame moves only if its motion is this much larger, in energy, than what remains. Otherwise
# it rests, so that features learnt in one window are still in place in the next.
AFFINE_DOMINANCE = 20.0
# Windows go untrained only if, all together, they use less than this share of the tolerance.
UNTRAINED_SHARE = 0.05
# A start that does not fit the walls forms a boundary layer this much sooner than it spreads.
BOUNDARY_LAYER = 20.0


class WindowPlanner:
    """Plans windows from `bulk`, which are always quasi-random points of the current law.

    Attributes:
        start, bulk: the smooth law that all sweeps begin from, and its points.
        first_window: a window over the whole horizon, in the frame that whitens the start.
    """

    def __init__(
        self, equation: Equation, search: ChangeSearch, longest_warp: float, tol: float, rng: Rng
    ) -> None:
        self._equation, self._search = equation, search
        start = self.start = start_of(equation, tol)
        bulk = self.bulk = WeightedPoints.quasi_random(start, rng)
        self._untrained_error = UNTRAINED_SHARE * tol
        # A frame that fits a heavy tail's variance would leave the bulk a speck.
        self._trimmed = without_tails if has_heavy_tails(bulk.x) else lambda whole: whole
        bulk = self._trimmed(bulk)
        frame = whitening_frame(bulk.x, equation.domain, None)
        self.first_window = Window(TimeSpan.of(start.time, equation.t1), frame, equation.domain)
        # A breakpoint that rounding put just before the end would leave a window of no length.
        jumps = {float(t) for t in equation.breakpoints if t < equation.t1 * (1 - 1e-11)}
        time_scale = self._first_time_scale(bulk)
        self.timeline = Timeline(start.time, equation.t1, time_scale, longest_warp, jumps)

    def next_window(
        self,
        t: float,
        length: float,
        bulk: WeightedPoints,
        tails: WeightedPoints,
        before: Window | None,
    ) -> tuple[Window, bool] | None:
        """Returns a window from t with no field yet, and whether it needs one.

        It returns None if no window is short enough, as when the velocity grows without limit.
        """
        domain, timeline, search = self._equation.domain, self.timeline, self._search
        bulk, stop, failures = self._trimmed(bulk), self._equation.t1, 0
        unrolled = np.bool_(self._stays_unrolled(t, bulk, before))
        frame = whitening_frame(bulk.x, None if unrolled else domain, before and before.map_at(1.0))
        while min(length, stop - t) > 1e-12 * (t + timeline.time_scale):
            resting = Window(timeline.span(t, length, stop), frame, domain, None, unrolled)
            if not (cut := search.cut(resting, tails, bulk, moves=False)):
                planned = self._with_motion(resting, bulk, tails, train_at_rest=failures > 2)
                if planned is None:
                    failures += 1
                    cut = Cut(search.shortened(t, resting.span.end, 0.5))
                elif not (cut := search.cut(planned[0], tails, bulk, moves=True)):
                    return planned
            if cut.is_jump:
                timeline.jumps.add(cut.time)
            else:
                stop = cut.time
        return None

    def _with_motion(
        self, resting: Window, bulk: WeightedPoints, tails: WeightedPoints, train_at_rest: bool
    ) -> tuple[Window, bool] | None:
        """Lets the frame move if that helps. It returns None if the window is too long for that."""
        equation = self._equation
        if not (resting.domain.is_whole_space or resting.unrolled):
            return resting, True
        before, after = map(self.timeline.progress, resting.span[:2])
        # A brief pulse gets a share too, or it would have to be followed to the last digit.
        negligible = self._untrained_error * max(after - before, 1 / MOST_WINDOWS)
        part = affine_part(equation, resting, bulk, CHECKS)
        mostly_affine = part.energy >= AFFINE_DOMINANCE * part.remaining_energy
        if part.remaining_energy > negligible and (train_at_rest or not mostly_affine):
            return resting, True
        if (followed := follow_affine_part(equation, resting, bulk, negligible)) is None:
            return None
        moving, is_exact = followed
        return moving, not (is_exact and self._energy(moving, bulk, tails) <= 2 * negligible)

    def _energy(self, window: Window, bulk: WeightedPoints, tails: WeightedPoints) -> float:
        """Averages the residual's energy over `tails`, which may meet what the bulk never does."""
        laws = MeanField.of(self._equation, bulk).samples(window, CHECKS)
        energies = residuals(self._equation, window, CHECKS, tails.entering(window), laws).energy
        return float(tails.component_weights @ (tails.weights * energies.mean(0)).mean(1))

    def _stays_unrolled(self, t: float, bulk: WeightedPoints, before: Window | None) -> bool:
        """A law is wrapped once it fills a circle, or once its noise alone would have."""
        if before is None or not before.unrolled:
            return before is None and self.start.unrolled
        sde = require_sde(self._equation, "unrolling")
        diffused = 2 * t * sde.diffusion.diagonals_at(t, np.concatenate(bulk.x)).mean(0)
        return not sde.domain.is_filled_by(np.sqrt(np.maximum(bulk.x.var(1), diffused)))

    def _first_time_scale(self, bulk: WeightedPoints) -> float:
        """Returns the time in which the start changes by about its own width."""
        equation = self._equation
        part = affine_part(equation, self.first_window, bulk, np.zeros(1))
        if not np.isfinite(part.energy):
            raise ValueError("the equation's velocity must be finite, found NaN at the start")
        linear, diffusive = (
            np.linalg.norm(m, 2, axis=(2, 3)).max() for m in (part.linear, part.diffusivity)
        )
        diffusive *= BOUNDARY_LAYER if equation.domain.has_walls else 1
        rate = max(1.0, 2 * linear, 2 * diffusive, 6 * part.steepness)
        return (equation.t1 - self.start.time) / rate
