"""The law at one time, and the queries on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Seed, generator, precise, slices
from driftwell.core.devices import in_blocks
from driftwell.core.errors import warn_of_shortfall
from driftwell.core.files import PathLike
from driftwell.equations.drift_diffusion import DriftDiffusion, require_sde
from driftwell.equations.rates import drift_at
from driftwell.report.interface import Variables, columns_of
from driftwell.solution import files
from driftwell.solution.averages import (
    Estimate,
    Integrand,
    average,
    estimate,
    moments_of,
    unseen_probability,
)
from driftwell.solution.dissipation import production_rate, with_velocity_error
from driftwell.solution.error import Error
from driftwell.solution.law_start import LawStart
from driftwell.solution.marginal import marginal_of
from driftwell.solution.path import in_chunks
from driftwell.solution.result import Result
from driftwell.tracing.traced import Traced

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_VALUES = 10**9
QUADRATURE_POINTS = 2**15
PATHS_AT_ONCE = 2**16
BLOCK = 512
# The law of the paths that are left is trusted while their mass is this many times the error.
TRUSTED_MASS = 10
# An error K leaves about this times the root of K, of the drift's speed or else the noise's.
NOISY_SPEED, DRIFT_POINTS = 30.0, 256


@dataclass(frozen=True, repr=False, eq=False)
class Law(Result):
    """The law at one time `t`, from `Solution.at`, or a steady law from `stationary`.

    Points x have shape (d,) or (n, d), and results are NumPy arrays of float64. A law can be the
    start of another equation.

    If mass is lost, the density integrates to `survival()`, and currents, probabilities,
    expectations and the error count what is lost as zero. Draws, moments, the entropy, plots of
    marginals and the law as a start are those of the paths that are left.

    Attributes:
        status: that of the run, as for a `Solution`.
        is_steady: whether `stationary` gave it. Its time t then has no meaning.
    """

    t: float = field(kw_only=True)
    is_steady: bool = field(default=False, kw_only=True)

    @property
    def error(self) -> Error:
        """The solution's error up to this time."""
        return self.path.error.until(self.t)

    @precise()
    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """Returns n draws, with shape (n, d). They are independent, or for `NeuralDensity` nearly.

        Warns:
            AccuracyWarning: if too little mass is left, beside the error, for its law to be known.
        """
        n = checks.count("n", n, 0, MOST_VALUES // self.dim)
        if self.loses_mass and self.survival() < TRUSTED_MASS * self.error.figure:
            warn_of_shortfall(
                f"only {self.survival():.1g} of the mass is left at t = {self.t:.4g}, which is too "
                "little beside the error for its law to be trusted."
            )
        return self.path.draw(self.t, n, generator(seed))

    def survival(self) -> float:
        """Returns the mass that is left."""
        return max(float(self.path.fates(self.t)[0]), 0.0)

    def exited(self) -> Floats:
        """Returns the mass that each coordinate's low and high wall has absorbed, as (d, 2)."""
        return self.path.fates(self.t)[1:].reshape(-1, 2).clip(0)

    def exit_rate(self) -> Floats:
        """Returns the rate at which `exited` grows, which is the density of the exit time."""
        return self.path.fates(self.t, 1)[1:].reshape(-1, 2).clip(0)

    def log_density(self, x: ArrayLike) -> Floats:
        """Returns log p, which is -inf outside the domain."""
        with np.errstate(divide="ignore"):
            level = np.log(self.survival())
        return level + self._evaluate(self.path.log_density, x, (), outside=-np.inf)

    def density(self, x: ArrayLike) -> Floats:
        """Returns p, which integrates to `survival()`."""
        return np.exp(self.log_density(x))

    def score(self, x: ArrayLike) -> Floats:
        """Returns the gradient of the log density."""
        return self._evaluate(self.path.score, x, (self.dim,), outside=0.0)

    def velocity(self, x: ArrayLike) -> Floats:
        """Returns the v in dp/dt = -div(v p)."""
        return self._evaluate(self.path.velocity, x, (self.dim,), outside=0.0)

    def current(self, x: ArrayLike) -> Floats:
        """Returns the probability current v p."""
        return self.survival() * self._evaluate(self.path.current, x, (self.dim,), outside=0.0)

    def expectation(
        self,
        f: Callable[..., Any],
        n: int = QUADRATURE_POINTS,
        seed: Seed = 0,
        *,
        error_bar: bool = False,
    ) -> Any:
        """Returns E[f(X)] on about n points. f takes one point, and is written in `jax.numpy`.

        With `error_bar` it returns an `Estimate`, which covers the sampling and the solver. So do
        `probability`, `entropy` and `entropy_production`.

        Warns:
            AccuracyWarning: if f is zero at every point, and no error bar was asked for.
        """
        integrand = partial(in_blocks, Traced("f", f, x=(self.dim,)).on_rows, size=BLOCK)
        left = self.survival()
        found = self._average(integrand, error_bar, n, seed, is_event=True)
        if not error_bar:
            return left * found
        # The survivors' own law is off by the error over their mass, and that mass is off too.
        doubt = self._with_solvers_error(min(left, 1), True).error * self.loses_mass
        return Estimate(left * found.value, np.sqrt(left) * found.error + doubt * abs(found.value))

    def probability(self, low: ArrayLike, high: ArrayLike, *, error_bar: bool = False) -> Any:
        """Returns the probability of a box. A bound may be infinite, or one number for all.

        On a periodic coordinate, the interval may cross the seam.
        """
        domain, bounds = self.path.domain, checks.interval(low, high, infinite=True)
        if len(bounds[0]) not in (1, self.dim):
            raise ValueError(f"low and high must have {self.dim} entries, found {len(bounds[0])}")
        first, last = (np.broadcast_to(bound, self.dim) for bound in bounds)
        if (mass := self.path.probability(self.t, first, last)) is not None:
            return self._with_solvers_error(mass * self.survival(), error_bar)
        is_arc = domain.wraps & np.isfinite(last - first)

        def is_inside(x: Floats) -> Array:
            origin = np.where(is_arc, first, 0)
            x = np.where(is_arc, origin + (x - origin) % domain.period, x)
            return ((first <= x) & (x <= last)).all(1)

        return self._average(is_inside, error_bar, is_event=True)

    @precise()
    def moments(self, n: int = QUADRATURE_POINTS // 4) -> tuple[Floats, Floats]:
        """Returns the mean (d,) and the covariance (d, d), from about n points."""
        n = checks.count("n", n, 2, MOST_VALUES // self.dim)
        return moments_of(*next(self.path.quadrature(np.array([self.t]), n, generator(0))))

    @precise()
    def is_at_rest(self) -> bool:
        """Tells whether this is a steady law whose current is no more than its error explains."""
        if not (self.is_steady and isinstance(self.problem, DriftDiffusion)):
            return False
        x = self.sample(DRIFT_POINTS)
        drift, speeds = np.abs(drift_at(self.problem, 0.0, x)), np.abs(self.velocity(x))
        spreading = self.problem.diffusion.diagonals_at(0.0, x).mean(0) / x.std(0)
        share = min(NOISY_SPEED * np.sqrt(self.error.figure), 0.05)
        return bool((np.median(speeds, 0) <= share * np.maximum(drift.mean(0), spreading)).all())

    def entropy(self, *, error_bar: bool = False) -> Any:
        """Returns -E[log p], in nats."""
        found = self._average(
            lambda x: -self._evaluate(self.path.log_density, x, (), -np.inf), error_bar
        )
        return found._replace(error=found.error + self.error.figure) if error_bar else float(found)

    def entropy_production(self, *, odd: Variables = None, error_bar: bool = False) -> Any:
        """Returns E[u^T D^-1 u], where u is the irreversible part of the velocity.

        It needs the equation. `odd` names the coordinates that change sign when time is reversed,
        such as a particle's velocity. With none, u is the whole velocity and D must be definite.
        """
        self._require_all_mass("entropy_production")
        sde = require_sde(self._equation("entropy_production"), "entropy_production")
        signs = np.ones(self.dim)
        signs[columns_of(self.names, odd, 0, "odd")] = -1
        with precise():
            rate = production_rate(self.path, sde, self.t, signs, generator(0))
        found = self._average(rate, error_bar)
        return with_velocity_error(found, self.path, self.t) if error_bar else float(found)

    @precise()
    def marginal(self, axes: Variables) -> Law:
        """Returns the law of these coordinates, which are given by index or by name.

        On a grid it is exact. Otherwise it is a Gaussian mixture that is fitted to 32,768 draws,
        whose error it includes. That is good to about a hundredth in total variation, and says
        nothing of far tails.
        """
        columns = columns_of(self.names, axes, 0, "axes")
        if not 0 < len(columns) == len(set(columns)):
            raise ValueError(f"axes must be one or more different coordinates, found {axes!r}")
        if columns == list(range(self.dim)):
            return self
        path = self.path.marginal(self.t, columns) or marginal_of(
            self.path, self.t, columns, generator(0)
        )
        is_short = self.status == "converged" and path.error.figure > self.tol
        run = "stalled" if is_short else self.status, self.tol, self.steps, self.seconds
        names = tuple(self.names[column] for column in columns)
        return Law(path, *run, names, t=self.t, is_steady=self.is_steady)

    @precise()
    def corrected_log_density(
        self, x: ArrayLike, paths: int = 256, seed: Seed = 0
    ) -> tuple[Floats, Floats]:
        """Returns the true log density and its standard error, from paths that run back from x.

        The density is unbiased whatever the solution's error is, and a better solution needs fewer
        paths. It needs the equation, which must be an SDE with no interaction. A grid gives its
        own log density, with its typical error.
        """
        if not self.path.needs_correction:
            values = self.log_density(x)
            return values, np.full(np.shape(values), np.sqrt(2 * self.error.figure))[()]
        purpose = "corrected_log_density"
        sde = require_sde(self._equation(purpose), purpose)
        x, rng = as_points(x, self.dim), generator(seed)
        if sde.interacts:
            raise ValueError(f"{purpose} needs an equation with no interaction")
        paths = checks.count("paths", paths, 2, MOST_VALUES // max(x.size, 1))
        rows = x.reshape(-1, self.dim)
        found = np.tile([-np.inf, 0.0], (len(rows), 1))
        inside = np.flatnonzero(sde.domain.contains(rows))
        for run in slices(len(inside), max(1, PATHS_AT_ONCE // paths)):
            starts = sde.domain.fold(rows[inside[run]]).repeat(paths, 0)
            logs = self.path.true_log_densities(sde, self.t, starts, rng).reshape(-1, paths)
            logs = np.fmax(logs, -1e300)
            mean = special.logsumexp(logs, axis=1) - np.log(paths)
            spread = np.exp(logs - mean[:, None]).std(1, ddof=1)
            found[inside[run]] = np.c_[mean, spread / np.sqrt(paths)]
        return found[:, 0].reshape(x.shape[:-1])[()], found[:, 1].reshape(x.shape[:-1])[()]

    def plot(self, variables: Sequence[int | str] | None = None) -> Figure:
        """Draws the density of one or two variables, with their probability current."""
        from driftwell.report.currents import current_figure

        return current_figure(self, variables, shown=True)

    def as_start(self) -> LawStart:
        """Returns this law as a `Distribution` of mass one. An equation calls it on `initial`."""
        return LawStart(self.path, self.t)

    def save(self, path: PathLike) -> None:
        """Writes numbers and names only. The file replaces `path` whole or not at all."""
        files.write(path, files.LAW, self, t=self.t, steady=self.is_steady)

    def __repr__(self) -> str:
        when = "steady" if self.is_steady else f"t={self.t:.4g}"
        return f"Law(dim={self.dim}, {when}, status={self.status!r}, error={self.error})"

    @precise()
    def _evaluate(
        self,
        function: Callable[[float, Floats], Floats],
        x: ArrayLike,
        shape: tuple[int, ...],
        outside: float,
    ) -> Floats:
        x, domain = as_points(x, self.dim), self.path.domain
        rows = x.reshape(-1, self.dim)
        values = in_chunks(lambda y: function(self.t, domain.fold(y)), rows, shape)
        values[~domain.contains(rows)] = outside
        return values.reshape(x.shape[:-1] + shape)[()]

    def _with_solvers_error(self, probability: float, error_bar: bool) -> Any:
        figure = self.error.figure
        error = np.sqrt(2 * figure * probability * abs(1 - probability)) + figure
        if not (probability or error_bar):
            warn_of_shortfall(
                "the solution has no mass there, so the result is 0. The true probability may "
                f"be up to {error:.1g}. error_bar=True returns that too."
            )
        return Estimate(probability, error) if error_bar else probability

    @precise()
    def _average(
        self,
        integrand: Integrand,
        error_bar: bool,
        n: int = QUADRATURE_POINTS,
        seed: Seed = 0,
        is_event: bool = False,
    ) -> Any:
        n = checks.count("n", n, 1, MOST_VALUES // self.dim)
        if error_bar:
            return estimate(self.path, self.t, integrand, n, generator(seed))
        found = average(self.path, self.t, integrand, n, generator(seed))
        if is_event and not found.hits.all():
            warn_of_shortfall(
                f"none of {n:,} points met this event, so the result is 0. Its true probability "
                f"may be up to {unseen_probability(n, self.error):.1g}. error_bar=True returns "
                "that too."
            )
        return found.mean


def as_points(x: ArrayLike, dim: int) -> Floats:
    """Checks that x holds points of this dimension along its last axis."""
    x = checks.real_array("x", x)
    if x.ndim == 0 and dim == 1:
        return x[None]
    if x.ndim == 0 or x.shape[-1] != dim:
        hint = ": for many points in one dimension, pass x[:, None]" * (dim == x.ndim == 1)
        raise ValueError(f"x must have shape ({dim},) or (n, {dim}), found {x.shape}{hint}")
    return x
