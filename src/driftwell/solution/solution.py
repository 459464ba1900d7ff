"""What `solve` returns: the law at any time, and how good it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng, Seed, generator, precise, stack
from driftwell.core.files import PathLike
from driftwell.equations.base import time_list
from driftwell.equations.drift_diffusion import require_sde
from driftwell.report.interface import Variables
from driftwell.solution import files
from driftwell.solution.averages import moments_of
from driftwell.solution.law import MOST_VALUES, QUADRATURE_POINTS, Law, as_points
from driftwell.solution.path import in_chunks
from driftwell.solution.result import Result
from driftwell.solution.verification import Verification, verify

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

MOST_TIMES = 100_000


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Result):
    """The law at any time in [t0, t1].

    `at(t)` gives the `Law` at one time, and `solution.density(t, x)` is `at(t).density(x)`. So it
    is with each query that takes a t, and a list of times gives its result a first axis.
    Points x have shape (d,) or (n, d), and results are NumPy arrays of float64.

    Attributes:
        status: "converged" if the bound, or the estimate with its uncertainty, is within `tol` and
            nothing puts it in doubt. Otherwise "stalled", "time_limit" or "interrupted".
        problem: the equation, or None for a solution that was loaded without it.
        names: the variables' names.
        seconds: how long the solve took.
    """

    solver: Callable[..., Solution] = field(kw_only=True)

    @property
    def t0(self) -> float:
        """The earliest time with a density. It is above 0 if the start has no smooth one."""
        return self.path.t0

    @property
    def t1(self) -> float:
        """The last time."""
        return self.path.t1

    def at(self, t: float) -> Law:
        """Returns the law at time t."""
        shared = {entry.name: getattr(self, entry.name) for entry in fields(Result)}
        return Law(**shared, t=self._time(t))

    def sample(self, t: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """Returns n draws at time t, with shape (n, d)."""
        return self._at_each(t, lambda law: law.sample(n, seed))

    def survival(self, t: ArrayLike) -> Any:
        """Returns the mass that is left at time t."""
        return self._at_each(t, Law.survival, may_be_early=True)

    def exited(self, t: ArrayLike) -> Floats:
        """Returns the mass that each coordinate's low and high wall has absorbed, as (d, 2)."""
        return self._at_each(t, Law.exited, may_be_early=True)

    def exit_rate(self, t: ArrayLike) -> Floats:
        """Returns the rate at which `exited` grows, which is the density of the exit time."""
        return self._at_each(t, Law.exit_rate, may_be_early=True)

    def log_density(self, t: ArrayLike, x: ArrayLike) -> Floats:
        """Returns log p at time t."""
        return self._at_each(t, lambda law: law.log_density(x))

    def density(self, t: ArrayLike, x: ArrayLike) -> Floats:
        """Returns p at time t. It integrates to `survival(t)`."""
        return self._at_each(t, lambda law: law.density(x))

    def score(self, t: ArrayLike, x: ArrayLike) -> Floats:
        """Returns the gradient of the log density."""
        return self._at_each(t, lambda law: law.score(x))

    def velocity(self, t: ArrayLike, x: ArrayLike) -> Floats:
        """Returns the v in dp/dt = -div(v p)."""
        return self._at_each(t, lambda law: law.velocity(x))

    def current(self, t: ArrayLike, x: ArrayLike) -> Floats:
        """Returns the probability current v p."""
        return self._at_each(t, lambda law: law.current(x))

    def corrected_log_density(
        self, t: ArrayLike, x: ArrayLike, paths: int = 256, seed: Seed = 0
    ) -> tuple[Floats, Floats]:
        """Returns the true log density and its standard error. See `Law.corrected_log_density`."""
        return self._at_each(t, lambda law: law.corrected_log_density(x, paths, seed))

    def expectation(
        self,
        f: Callable[..., Any],
        t: ArrayLike,
        n: int = QUADRATURE_POINTS,
        seed: Seed = 0,
        *,
        error_bar: bool = False,
    ) -> Any:
        """Returns E[f(X_t)]. See `Law.expectation`."""
        return self._at_each(t, lambda law: law.expectation(f, n, seed, error_bar=error_bar))

    def probability(
        self, t: ArrayLike, low: ArrayLike, high: ArrayLike, *, error_bar: bool = False
    ) -> Any:
        """Returns the probability of a box. See `Law.probability`."""
        return self._at_each(t, lambda law: law.probability(low, high, error_bar=error_bar))

    def entropy(self, t: ArrayLike, *, error_bar: bool = False) -> Any:
        """Returns -E[log p], in nats."""
        return self._at_each(t, lambda law: law.entropy(error_bar=error_bar))

    def entropy_production(
        self, t: ArrayLike, *, odd: Variables = None, error_bar: bool = False
    ) -> Any:
        """Returns the rate of entropy production. See `Law.entropy_production`."""
        return self._at_each(t, lambda law: law.entropy_production(odd=odd, error_bar=error_bar))

    def plot_current(self, t: float, variables: Sequence[int | str] | None = None) -> Figure:
        """Draws the density of one or two variables, with their probability current."""
        return self.at(t).plot(variables)

    @precise()
    def trajectories(self, times: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """Returns independent paths of the flow, as (times, n, d). They are not the SDE's paths."""
        self._require_all_mass("trajectories")
        return self._in_order(self.path.trajectories, times, n, seed)

    @precise()
    def snapshots(self, times: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """Returns draws as (times, n, d), in the quickest way. Different times may be related."""
        return self._in_order(self.path.snapshots, times, n, seed)

    @precise()
    def transport(self, x: ArrayLike, t_from: float, t_to: float) -> Floats:
        """Returns where the flow carries x, forwards or backwards in time."""
        self._require_all_mass("transport")
        span = self._time(t_from, "t_from"), self._time(t_to, "t_to")
        x, domain = as_points(x, self.dim), self.path.domain
        if not domain.contains(x).all():
            raise ValueError(f"x must lie in the domain, {domain}")
        rows = x.reshape(-1, self.dim)
        moved = in_chunks(lambda y: self.path.transport(y, *span), rows, (self.dim,))
        return domain.fold(moved).reshape(x.shape)

    @precise()
    def moments(self, times: ArrayLike, n: int = QUADRATURE_POINTS // 4) -> tuple[Floats, Floats]:
        """Returns means (times, d) and covariances (times, d, d), each from about n points."""
        times = self._times(times)
        n = checks.count("n", n, 2, MOST_VALUES // (self.dim * len(times)))
        order = np.argsort(times)
        means, covs = np.empty((len(times), self.dim)), np.empty((len(times), self.dim, self.dim))
        rules = self.path.quadrature(times[order], n, generator(0))
        for index, (x, weights) in zip(order, rules, strict=True):
            means[index], covs[index] = moments_of(x, weights)
        return means, covs

    @precise()
    def verify(self, n: int | None = None, seed: Seed = 0) -> Verification:
        """Compares n draws with an independent simulation of the SDE, at five times.

        None takes 100,000 draws, or fewer in many dimensions and with an interaction. If mass is
        lost, it compares the survivors and their share, and takes no interaction or negative
        killing.

        Warns:
            AccuracyWarning: if the simulation's own noise or error is too large to tell.
        """
        return verify(self, require_sde(self._equation("verify"), "verify"), n, generator(seed))

    def refine(self, tol: float, **settings: Any) -> Solution:
        """Solves on to a tighter `tol`, and takes the other arguments of `solve`.

        The result is a new solution. The built-in methods return none that is worse than this.
        """
        settings.setdefault("names", self.names)
        return self.solver(self._equation("refine"), tol=tol, improve=self, **settings)

    def plot_error(self) -> Figure:
        """Draws the bound and the estimate over time."""
        from driftwell.report.errors import error_figure

        return error_figure(self, shown=True)

    def plot(self, variables: Sequence[int | str] | None = None) -> Figure:
        """Draws the marginals over time of the first six variables unless others are named."""
        from driftwell.report.marginals import marginals_figure

        return marginals_figure(self, variables, shown=True)

    def plot_exits(self) -> Figure:
        """Draws the density of the exit time at each wall, and the mass that is left."""
        from driftwell.report.exits import exits_figure

        return exits_figure(self, shown=True)

    def animate(self, path: PathLike, variables: Sequence[int | str] | None = None) -> None:
        """Writes a GIF of one or two variables."""
        from driftwell.report.animation import write_animation

        write_animation(self, path, variables)

    def to_xarray(self, times: ArrayLike, n: int = 1_000, seed: Seed = 0) -> Dataset:
        """Returns the means, the covariances, n paths of the flow and the error at these times."""
        import xarray

        times, names = self._times(times), list(self.names)
        means, covs = self.moments(times)
        paths = self.snapshots if self.loses_mass else self.trajectories
        variables = {
            "means": (("time", "coordinate"), means),
            "covariances": (("time", "coordinate", "other"), covs),
            "samples": (("time", "draw", "coordinate"), paths(times, n, seed)),
            **{name: (("time",), values) for name, values in self.error.at(times).items()},
        }
        coordinates = {"time": times, "coordinate": names, "other": names}
        if self.loses_mass:
            sides = "time", "coordinate", "side"
            variables["survival"] = ("time",), self.survival(times)
            variables |= {"exited": (sides, self.exited(times))}
            variables |= {"exit_rate": (sides, self.exit_rate(times))}
            coordinates["side"] = ["low", "high"]
        return xarray.Dataset(variables, coordinates, {"status": self.status})

    def save(self, path: PathLike) -> None:
        """Writes numbers and names only. The file replaces `path` whole or not at all."""
        files.write(path, files.SOLUTION, self)

    def __repr__(self) -> str:
        return (
            f"Solution(dim={self.dim}, t=[{self.t0:.4g}, {self.t1:.4g}], "
            f"status={self.status!r}, error={self.error})"
        )

    def _in_order(
        self, draws: Callable[[Floats, int, Rng], Floats], times: Any, n: int, seed: Seed
    ) -> Floats:
        times, rng = self._times(times), generator(seed)
        n = checks.count("n", n, 0, MOST_VALUES // (self.dim * len(times)))
        rising, places = np.unique(times, return_inverse=True)
        paths = draws(rising, n, rng)
        return paths if np.array_equal(rising, times) else paths[places]

    def _at_each[Answer](
        self, t: Any, query: Callable[[Law], Answer], may_be_early: bool = False
    ) -> Answer:
        """Before t0 there is no density, and yet so little has happened that `may_be_early`."""
        if may_be_early:
            t = checks.real_array("t", t)
            t = np.where((t >= 0) & (t < self.t0), self.t0, t)[()]
        if np.ndim(t) == 0:
            return query(self.at(t))
        return stack([query(self.at(each)) for each in self._times(t, "t")])

    def _time(self, t: float, name: str = "t") -> float:
        t = checks.number(name, t)
        # A time computed in float32 may overshoot the ends by its rounding.
        if not self.t0 * (1 - 1e-6) <= t <= self.t1 * (1 + 1e-6):
            reason = " (the start has no smooth density before that)" if 0 <= t < self.t0 else ""
            raise ValueError(
                f"{name} must lie in [{self.t0:.6g}, {self.t1:.6g}]{reason}, found {t:.6g}"
            )
        return min(max(t, self.t0), self.t1)

    def _times(self, times: ArrayLike, name: str = "times") -> Floats:
        return np.array([self._time(t, name) for t in time_list(name, times, 1, MOST_TIMES)])
