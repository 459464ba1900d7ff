"""What `solve` returns: the law at any time, and how good it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats, Seed, generator, precise, slices
from driftwell.core.errors import warn_of_shortfall
from driftwell.core.files import PathLike
from driftwell.equations import diffusion
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.simulation import simulate
from driftwell.matching.outcome import Outcome
from driftwell.matching.paths import flow_file as solution_file
from driftwell.matching.paths.integration import BLOCK
from driftwell.solution.verification import Verification, compare
from driftwell.tracing.traced import Traced

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

# Queries work through this many numbers at a time, which bounds their memory.
CHUNK_VALUES = 2**19
MOST_VALUES, MOST_TIMES = 10**9, 100_000
QUADRATURE_POINTS = 2**15
MOST_SIMULATION_STEPS, FINER = 300_000, (4, 16)
INTERACTING_PATHS = 2**14


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Outcome):
    """The law at any time in [t0, t1].

    Points x have shape (d,) or (n, d), and results are NumPy arrays of float64.

    Attributes:
        status: "converged", "stalled", "time_limit" or "interrupted".
        error: `error.kl_bound` and `error.estimate`.
        problem: the equation, or None for a solution that was loaded without it.
    """

    problem: Equation | None = field(default=None, kw_only=True)

    def sample(self, t: float, n: int, seed: Seed = 0) -> Floats:
        """Independent draws, shape (n, d)."""
        return self.trajectories([self._time(t)], n, seed)[0]

    @precise()
    def trajectories(self, times: Any, n: int, seed: Seed = 0) -> Floats:
        """Independent paths of the flow, shape (times, n, d). They are not paths of the SDE."""
        times, rng, start = self._times(times), generator(seed), self.flow.start
        n = checks.count("n", n, 0, MOST_VALUES // (self.dim * len(times)))
        order, paths = np.argsort(times), np.empty((len(times), n, self.dim))
        for rows in self._chunks(n):
            block = paths[:, rows]
            labels = rng.choice(len(start.parts), block.shape[1], p=start.weights)
            for branch in np.unique(labels):
                chosen = np.flatnonzero(labels == branch)
                x = start.parts[branch].draw(rng, len(chosen))
                block[np.ix_(order, chosen)] = self.flow.trajectories(branch, x, times[order])
        return paths

    def log_density(self, t: float, x: Any) -> Floats:
        t = self._time(t)
        return self._at_points(lambda x: self.flow.log_density(t, x), x, vector=False)

    def density(self, t: float, x: Any) -> Floats:
        return np.exp(self.log_density(t, x))

    def score(self, t: float, x: Any) -> Floats:
        """The gradient of the log density."""
        t = self._time(t)
        return self._at_points(lambda x: self.flow.score(t, x), x)

    def velocity(self, t: float, x: Any) -> Floats:
        """The v in dp/dt = -div(v p)."""
        t = self._time(t)
        return self._at_points(lambda x: self.flow.velocity(t, x), x)

    def current(self, t: float, x: Any) -> Floats:
        """The probability current v p."""
        return self.velocity(t, x) * self.density(t, x)[..., None]

    def transport(self, x: Any, t_from: float, t_to: float) -> Floats:
        """Where the flow carries x, forwards or backwards in time."""
        t_from, t_to = self._time(t_from, "t_from"), self._time(t_to, "t_to")
        if not self.flow.contains(self._points(x)).all():
            raise ValueError(f"x must lie in the domain, {self.flow.start.domain}")
        return self._at_points(lambda x: self.flow.transport(x, t_from, t_to), x)

    def expectation(
        self, f: Callable[..., Any], t: float, n: int = QUADRATURE_POINTS, seed: Seed = 0
    ) -> Floats:
        """E[f(X_t)] on n quasi-random points. f takes one point, and is written in `jax.numpy`."""
        return self._average(Traced("f", f, x=(self.dim,)).on_rows, t, n, seed)

    def entropy(self, t: float) -> float:
        """-E[log p], in nats."""
        return -float(self._average(lambda x: self.log_density(t, x), t))

    def entropy_production(self, t: float) -> float:
        """E[v^T D^-1 v]. It needs the equation, with a positive definite D."""
        coefficient = self._sde("entropy_production").diffusion

        def rate(x: Floats) -> Floats:
            values, v = coefficient(t, x), self.velocity(t, x)
            if not diffusion.is_definite(np.asarray(values)):
                raise ValueError("entropy_production needs a positive definite diffusion")
            return (v * diffusion.multiply(diffusion.inverse(values, 0.0), v)).sum(1)

        return float(self._average(rate, t))

    @precise()
    def moments(self, times: Any, n: int = QUADRATURE_POINTS // 4) -> tuple[Floats, Floats]:
        """Means (times, d) and covariances (times, d, d), on n quasi-random points."""
        times, start = self._times(times), self.flow.start
        n = checks.count("n", n, 2, MOST_VALUES // (self.dim * len(times)))
        order = np.argsort(times)
        means, covs = np.empty((len(times), self.dim)), np.empty((len(times), self.dim, self.dim))
        rng = generator(0)
        branches = [
            self.flow.trajectories(b, part.quadrature(rng, n), times[order])
            for b, part in enumerate(start.parts)
        ]
        weights = start.weights.repeat(n)
        for index, x in zip(order, np.concatenate(branches, axis=1), strict=True):
            means[index], covs[index] = weights @ x / n, np.cov(x.T, aweights=weights, bias=True)
        return means, covs

    @precise()
    def verify(self, n: int | None = None, seed: Seed = 0) -> Verification:
        """Compares n draws with an independent simulation of the SDE, at five times.

        None takes 100,000 draws, or fewer in many dimensions and with an interaction.

        Warns:
            AccuracyWarning: if the simulation's own noise or error is too large to tell.
        """
        if n is None:
            crowded = self._sde("verify").interacts
            n = INTERACTING_PATHS if crowded else int(np.clip(2e5 // self.dim, 10**4, 10**5))
        n, rng = checks.count("n", n, 100, 10**6), generator(seed)
        check = self._verify(n, rng, MOST_SIMULATION_STEPS)
        # A gap may be the simulation's own, if it shrinks with the simulation's step.
        for fineness in FINER:
            if not check.finding:
                break
            gap, check = check.moment_error, self._verify(n, rng, MOST_SIMULATION_STEPS, fineness)
            if check.moment_error > gap / 2:
                break
        else:
            check = replace(check, is_conclusive=check.is_conclusive and not check.finding)
        if not check.is_conclusive:
            warn_of_shortfall(
                "verify cannot tell: the gap still shrinks with the simulation's own step."
                if check.finding
                else "verify cannot tell: the interaction amplifies the simulation's own noise to "
                f"{check.noise:.2f} in probability. Raise n."
            )
        return check

    def refine(self, tol: float, **settings: Any) -> "Solution":
        """Solves on to a tighter `tol`, and takes the other arguments of `solve`.

        The result is a new solution, and is never worse than this one by its own error figure.
        """
        from driftwell.solving.solve import solve  # which makes solutions, and so imports this

        settings.setdefault("names", self.names)
        return solve(self._equation("refine"), tol=tol, improve=self, **settings)

    def plot_current(self, t: float, variables: Sequence[int | str] | None = None) -> "Figure":
        """The density of one or two variables, with their probability current."""
        from driftwell.report.currents import current_figure

        return current_figure(self, self._time(t), variables)

    def plot_error(self) -> "Figure":
        """The bound and the estimate over time."""
        from driftwell.report.plots import error_figure, shown_figure

        return error_figure(self, shown_figure())

    def plot(self, variables: Sequence[int | str] | None = None) -> "Figure":
        """Marginals over time, of the first six variables unless others are named."""
        from driftwell.report.plots import marginals_figure, shown_figure

        return marginals_figure(self, shown_figure(), variables)

    def animate(self, path: PathLike, variables: Sequence[int | str] | None = None) -> None:
        """Writes a GIF of one or two variables."""
        from driftwell.report.animation import write_animation

        write_animation(self, path, variables)

    def to_xarray(self, times: Any, n: int = 1_000, seed: Seed = 0) -> "Dataset":
        """Means, covariances, n paths of the flow and the error, at the given times."""
        from driftwell.report.dataset import to_dataset

        return to_dataset(self, self._times(times), n, seed)

    def save(self, path: PathLike) -> None:
        """Writes numbers and names only. The file replaces `path` whole or not at all."""
        solution_file.write(self, self.problem, path)

    def __repr__(self) -> str:
        return (
            f"Solution(dim={self.dim}, t=[{self.t0:.4g}, {self.t1:.4g}], "
            f"status={self.status!r}, error={self.error})"
        )

    def _verify(
        self, n: int, rng: np.random.Generator, most_steps: int, fineness: int = 1
    ) -> Verification:
        times = np.minimum(
            self.t0 + (self.t1 - self.t0) * np.array([0.03, 0.1, 0.25, 0.5, 1]), self.t1
        )
        ends = np.array([window.clock.end for window in self.flow.windows])
        simulated = simulate(
            self._sde("verify"), times, n, rng, fineness * most_steps, ends, fineness
        )
        own = self.trajectories(times, simulated[0, ..., 0].size, int(rng.integers(2**31)))
        return compare(times, own, simulated, self.names, self.tol, rng)

    def _equation(self, purpose: str) -> Equation:
        if self.problem is None:
            raise ValueError(f"{purpose} needs the equation: call dw.load(path, problem=...)")
        return self.problem

    def _sde(self, purpose: str) -> DriftDiffusion:
        problem = self._equation(purpose)
        if not (isinstance(problem, DriftDiffusion) and problem.is_sde):
            raise ValueError(f"{purpose} needs an SDE, found {type(problem).__name__}")
        return problem

    def _time(self, t: Any, name: str = "t") -> float:
        t = checks.number(name, t)
        # A time computed in float32 may overshoot the ends by its rounding.
        if not self.t0 * (1 - 1e-6) <= t <= self.t1 * (1 + 1e-6):
            reason = " (the start has no smooth density before that)" if 0 <= t < self.t0 else ""
            raise ValueError(
                f"{name} must lie in [{self.t0:.6g}, {self.t1:.6g}]{reason}, found {t:.6g}"
            )
        return min(max(t, self.t0), self.t1)

    def _times(self, times: Any) -> Floats:
        times = np.atleast_1d(checks.real_array("times", times))
        if times.ndim != 1 or not len(times):
            raise ValueError(f"times must be a list of one time or more, found shape {times.shape}")
        checks.count("the number of times", len(times), most=MOST_TIMES)
        return np.array([self._time(t, "times") for t in times])

    def _chunks(self, n: int) -> list[slice]:
        return slices(n, BLOCK * max(1, CHUNK_VALUES // BLOCK // max(self.dim, 16)))

    def _points(self, x: Any) -> Floats:
        x = checks.real_array("x", x)
        if x.ndim == 0 and self.dim == 1:
            x = x[None]
        if x.ndim == 0 or x.shape[-1] != self.dim:
            hint = (
                ": for many points in one dimension, pass x[:, None]"
                if self.dim == x.ndim == 1
                else ""
            )
            raise ValueError(
                f"x must have shape ({self.dim},) or (n, {self.dim}), found {x.shape}{hint}"
            )
        return x

    @precise()
    def _at_points(
        self, function: Callable[[Floats], Floats], x: Any, vector: bool = True
    ) -> Floats:
        x = self._points(x)
        points = x.reshape(-1, self.dim)
        result = np.empty(points.shape if vector else len(points))
        for rows in self._chunks(len(points)):
            result[rows] = function(points[rows])
        return result.reshape(x.shape if vector else x.shape[:-1])[()]

    @precise()
    def _average(
        self,
        function: Callable[[Floats], Any],
        t: float,
        n: int = QUADRATURE_POINTS,
        seed: Seed = 0,
    ) -> Floats:
        times, rng, start = np.array([self._time(t)]), generator(seed), self.flow.start
        n, total = checks.count("n", n, 1, MOST_VALUES // self.dim), np.zeros(())
        for branch, (weight, part) in enumerate(zip(start.weights, start.parts, strict=True)):
            points = part.quadrature(rng, n)
            for rows in self._chunks(n):
                x = self.flow.trajectories(branch, points[rows], times)[0]
                total = total + weight * np.asarray(function(x)).sum(0) / n
        return total
