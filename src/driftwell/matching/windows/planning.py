"""Chooses each window's span and frame."""

from functools import partial

import numpy as np

from driftwell.core.arrays import Array, Floats, take, to_host, transposed
from driftwell.core.errors import SolveError
from driftwell.distributions.domains import Box, Periodic
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.start import Start
from driftwell.matching.frame import Clock, Cloud, Frame
from driftwell.matching.paths.integration import in_blocks
from driftwell.matching.paths.points import Ensemble
from driftwell.matching.paths.residual import Crowd, residual_at
from driftwell.matching.paths.window import Window
from driftwell.matching.training.method import Method
from driftwell.matching.windows import affine_collocation as closure
from driftwell.matching.windows.coverage import Coverage, Cut
from driftwell.matching.windows.timeline import MOST_WINDOWS, Timeline

# The frame moves only if its motion is this much larger, in energy, than what remains. Otherwise
# it rests, so that features learnt in one window are still in place in the next.
AFFINE_DOMINANCE = 20.0
# Windows go untrained only if, all together, they use less than this share of the tolerance.
UNTRAINED_SHARE = 0.05
# A frame's polynomials follow this much exponential growth closely.
MOST_E_FOLDS = 2.0
# A start that does not fit the walls forms a boundary layer this much sooner than it spreads.
BOUNDARY_LAYER = 20.0
# Each pair of points gives one feature for every dimension.
BENDING_PAIRS = 12
# A change in the Jacobian below this share of its size is rounding, or of no account.
FAINT_BEND = 1e-4
# The law also bends along directions that the linear part couples to those.
SPARE_ROWS, FEWEST_ROWS = 2, 16


class Framing:
    """`peers` are even points of the current law, on which the equation is probed."""

    def __init__(
        self, equation: Equation, method: Method, start: Start, tol: float, peers: Ensemble
    ) -> None:
        self._equation, self._method, self._start, self._tol = equation, method, start, tol
        # A frame that fits a heavy tail's variance would leave the bulk a speck.
        self._framed = Ensemble.trimmed if peers.has_heavy_tails() else lambda whole: whole
        self.coverage = Coverage(equation, start.weights, tol)
        self.timeline = self._survey(self._framed(peers))

    def next_window(
        self, t: float, length: float, peers: Ensemble, wide: Ensemble, before: Window | None
    ) -> tuple[Window, bool]:
        """A window from t with no field yet, and whether it is good enough as it is.

        `wide` are weighted points that reach far into the law's tails.
        """
        equation, timeline = self._equation, self.timeline
        if self._method.steps is not None:
            origin = np.zeros((len(self._start.parts), equation.dim))
            units = Frame.at_rest(origin, origin[:, None] + np.eye(equation.dim))
            return Window(_even_clock(t, equation.t1), units, None, equation.domain), False
        peers = self._framed(peers)
        unrolled = np.bool_(self._stays_unrolled(t, peers, before))
        rest, stop, failures = self._resting_frame(peers, before, unrolled), equation.t1, 0
        while min(length, stop - t) > 1e-12 * (t + timeline.time_scale):
            resting = Window(timeline.clock(t, length, stop), rest, None, equation.domain, unrolled)
            cut = self.coverage.cut(resting, wide, peers, moves=False)
            if cut is None:
                window, exact = self._moved(resting, peers, wide, train_at_rest=failures > 2)
                if window is None:
                    failures += 1
                    cut = Cut(self.coverage.shortened(t, float(resting.clock.end), 0.5))
                elif not (cut := self.coverage.cut(window, wide, peers, moves=True)):
                    return window, exact
            if cut.is_jump:
                timeline.jumps.add(cut.time)
            else:
                stop = cut.time
        raise SolveError(f"the solution diverged at t = {t:.4g}: its velocity grows without limit")

    def _moved(
        self, resting: Window, peers: Ensemble, wide: Ensemble, train_at_rest: bool
    ) -> tuple[Window | None, bool]:
        """The window with a frame that moves, if that helps, and whether it needs no training.

        It is None if the window is too long for a frame to follow the law.
        """
        if resting.domain is not None and not resting.unrolled:
            return resting, False
        before, after = (self.timeline.progress(float(t)) for t in resting.clock[:2])
        # A brief pulse gets a share too, or it would have to be followed to the last digit.
        negligible = UNTRAINED_SHARE * self._tol * max(after - before, 1 / MOST_WINDOWS)
        split = self._split(resting, peers, closure.CHECKS)
        mostly_affine = split.affine_energy >= AFFINE_DOMINANCE * split.rest_energy
        if split.rest_energy > negligible and (train_at_rest or not mostly_affine):
            return resting, False
        cloud, weights = resting.pose(0.0).enter(peers.cloud), self._start.weights
        moving = closure.follow(self._equation, resting, cloud, weights, negligible / 1e4)
        if moving is None:
            return None, False
        split = self._split(moving, peers, closure.CHECKS)
        if not split.affine_energy <= negligible / 100 + split.rest_energy < np.inf:
            return None, False
        exact = split.rest_energy <= negligible
        may_grow = exact and self._equation.interacts
        if may_grow and closure.e_folds(self._equation, moving, cloud, weights) > MOST_E_FOLDS:
            return None, False
        return moving, exact and self._energy_in_tails(moving, peers, wide) <= 2 * negligible

    def _energy_in_tails(self, window: Window, peers: Ensemble, wide: Ensemble) -> float:
        """The residual's energy on wide points, which may meet what even ones never do."""
        equation, weights = self._equation, self._start.weights
        cloud, energies = window.pose(0.0).enter(wide.cloud), []
        for s in closure.CHECKS:
            crowd = peers.crowd(window, s, weights) if equation.interacts else Crowd()
            energies += [
                residual_at(equation, window.branch(b), s, take(cloud, b), crowd).energy
                for b in range(len(weights))
            ]
        by_point = np.reshape(to_host(energies), (-1, *wide.weights.shape)).mean(0)
        return float(weights @ (wide.weights * by_point).mean(1))

    def bending_directions(self, peers: Ensemble, rng: np.random.Generator) -> Floats:
        """Bases (branches, k, r, d), in z, along whose rows the velocity is not linear.

        They are the singular vectors of the difference between its Jacobians at two points. In
        many dimensions, gradient steps take long to find them. Where it is linear, a row is zero.
        """
        equation, dim = self._equation, self._equation.dim
        window = Window(
            _even_clock(self._start.time, equation.t1),
            self._resting_frame(self._framed(peers), None),
        )
        offsets = np.r_[np.zeros((1, dim)), 1e-4 * np.eye(dim)]
        z = (rng.standard_normal((2 * BENDING_PAIRS, 1, dim)) + offsets).reshape(-1, dim)
        crowd = (
            Crowd.of(peers.cloud.position, self._start.weights) if equation.interacts else Crowd()
        )

        def missing_rate(branch: int, cloud: Cloud) -> Floats:
            return residual_at(equation, window.branch(branch), np.float64(0), cloud, crowd)[0]

        bases = []
        for branch in range(len(self._start.parts)):
            rates = in_blocks(partial(missing_rate, branch), Cloud(z, np.zeros(len(z)), -z))
            rates = np.nan_to_num(rates).reshape(2, BENDING_PAIRS, dim + 1, dim)
            slopes = rates[:, :, 1:] - rates[:, :, :1]
            _, bends, rows = np.linalg.svd(transposed(slopes[0] - slopes[1]))
            bases.append(rows * (bends > FAINT_BEND * np.abs(slopes).max())[..., None])
        found = _in_subspace(np.array(bases), rng)
        # A direction that recurs has the same sign each time.
        return np.where(found @ rng.standard_normal((dim, 1)) > 0, 1.0, -1.0) * found

    def _stays_unrolled(self, t: float, peers: Ensemble, before: Window | None) -> bool:
        """A law is wrapped once it fills a circle, or once its noise alone would have."""
        equation, x = self._equation, peers.cloud.position
        if before is None or not before.unrolled:
            return before is None and self._start.unrolled
        assert isinstance(equation, DriftDiffusion) and isinstance(equation.domain, Periodic)
        diffused = 2 * t * equation.diffusion.diagonals_at(t, np.concatenate(x)).mean(0)
        return not equation.domain.is_filled_by(np.sqrt(np.maximum(x.var(1), diffused)))

    def _resting_frame(
        self, peers: Ensemble, before: Window | None, unrolled: Array = False
    ) -> Frame:
        """The frame that whitens the peers, and turns least from the one before."""
        x, domain = peers.cloud.position, None if unrolled else self._equation.domain
        mean, widths = x.mean(1), x.std(1)
        if isinstance(domain, Periodic):
            # Once the law fills the circle, its mean says nothing and the frame stays put.
            filled = domain.wraps & (widths > domain.period / (2 * np.pi))
            widths = np.where(filled, domain.period / (2 * np.pi), widths)
            mean = np.where(filled, before.pose(1.0).mean if before else mean, mean)
        scale = widths[:, :, None] * np.eye(x.shape[2])
        if domain is not None:
            return Frame.at_rest(mean, scale)
        scale = before.pose(1.0).scale if before else scale
        # Rows carry the units of x, which would mislead the choice of pivots.
        units = widths[:, :, None]
        z = np.linalg.solve(scale / units, transposed(x - mean[:, None]) / units)
        variances, axes = np.linalg.eigh(z @ transposed(z) / x.shape[1])
        return Frame.at_rest(mean, scale @ (axes * np.sqrt(variances)[:, None]) @ transposed(axes))

    def _survey(self, peers: Ensemble) -> Timeline:
        """The first time scale is the time in which the start changes by about its own width."""
        equation, start = self._equation, self._start
        window = Window(_even_clock(start.time, equation.t1), self._resting_frame(peers, None))
        split = self._split(window, peers, [0.0])
        if not np.isfinite(split.affine_energy):
            raise ValueError("the equation's velocity must be finite, found NaN at the start")
        linear, stiff = (
            np.linalg.norm(m, 2, axis=(2, 3)).max() for m in (split.linear, split.stiffness)
        )
        stiff *= BOUNDARY_LAYER if isinstance(equation.domain, Box) else 1
        time_scale = (equation.t1 - start.time) / max(
            1.0, 2 * linear, 2 * stiff, 6 * split.steepness
        )
        given = () if equation.breakpoints is None else equation.breakpoints
        # One that rounding put just before the end would leave a window of no length.
        jumps = {float(t) for t in given if t < equation.t1 * (1 - 1e-11)}
        return Timeline(start.time, equation.t1, time_scale, self._method.longest_warp, jumps)

    def _split(
        self, window: Window, peers: Ensemble, phases: Floats | list[float]
    ) -> closure.Split:
        cloud = window.pose(0.0).enter(peers.cloud)
        return closure.split_residual(self._equation, window, cloud, self._start.weights, phases)


def _in_subspace(bases: Floats, rng: np.random.Generator) -> Floats:
    """If all rows span few of many dimensions, fewer rows that all lie in that span."""
    dim = bases.shape[-1]
    _, sizes, span = np.linalg.svd(bases.reshape(-1, dim), full_matrices=False)
    span = span[sizes > 1e-2]
    count = max(SPARE_ROWS * len(span), FEWEST_ROWS)
    if not len(span) or count >= dim:
        return bases
    bases = bases[:, :, :count]
    random = rng.standard_normal((*bases.shape[:3], len(span))) @ span
    random /= np.linalg.norm(random, axis=-1, keepdims=True)
    return np.where(bases.any(-1, keepdims=True), bases, random)


def _even_clock(start: float, end: float) -> Clock:
    return Clock(*map(np.float64, (start, end, 1e-9)))
