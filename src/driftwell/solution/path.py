"""The interface between a method's result and everything that reads it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from scipy.integrate import solve_ivp

from driftwell.core.arrays import Array, Floats, Rng, slices
from driftwell.core.errors import SolveError
from driftwell.core.storage import Archive, packed, unpacked
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.events import just_inside
from driftwell.solution.error import Error

# Queries work through about this many numbers at a time, which bounds their memory.
CHUNK_VALUES = 2**19


@dataclass(frozen=True, eq=False)
class ProbabilityPath(ABC):
    """A law p_t for each time t from `t0` to `t1`, in whatever form a method computes it.

    Callers check all arguments first: t is a float in [t0, t1], and x is a float64 array of shape
    (n, d). Results are NumPy arrays. Those for points outside the domain are not used.
    If mass is lost, p_t is the law of what is left, and `fates` says how much that is.
    """

    domain: Domain
    error: Error
    #: The name under which files store this kind of path. Setting it lets `dw.load` find the class.
    kind: ClassVar[str]
    #: Whether paths of the SDE could make the density more exact than it is.
    needs_correction: ClassVar[bool] = True
    kinds: ClassVar[dict[str, type[ProbabilityPath]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            cls.kinds[cls.kind] = cls

    @property
    def dim(self) -> int:
        return self.domain.dim

    @property
    def t0(self) -> float:
        return float(self.error.times[0])

    @property
    def t1(self) -> float:
        return float(self.error.times[-1])

    @abstractmethod
    def log_density(self, t: float, x: Floats) -> Floats:
        """Returns log p_t(x), with shape (n,)."""

    @abstractmethod
    def score(self, t: float, x: Floats) -> Floats:
        """Returns the gradient of log p_t at x, with shape (n, d)."""

    @abstractmethod
    def velocity(self, t: float, x: Floats) -> Floats:
        """Returns the v in dp/dt = -div(v p), with shape (n, d)."""

    @abstractmethod
    def draw(self, t: float, n: int, rng: Rng) -> Floats:
        """Returns n independent draws from p_t, with shape (n, d)."""

    @abstractmethod
    def quadrature(self, times: Floats, n: int, rng: Rng) -> Iterator[tuple[Floats, Floats]]:
        """Yields points (m, d) and weights (m,) for averages, at each of the rising `times`.

        The weights sum to one, and n is a hint for m.
        """

    @property
    def loses_mass(self) -> bool:
        return False

    def fates(self, t: float, order: int = 0) -> Floats:
        """Returns the mass that is left and what each side has absorbed, or else their rates."""
        return np.eye(1 + 2 * self.dim)[0] * (order == 0)

    def between_fixed_walls(self) -> ProbabilityPath:
        """Returns the path in the coordinate in which its walls are at rest."""
        return self

    def current(self, t: float, x: Floats) -> Floats:
        """Returns v p, with shape (n, d)."""
        return self.velocity(t, x) * np.exp(self.log_density(t, x))[:, None]

    def velocity_error(self, t: float) -> float:
        """Returns E[u^T D^-1 u] for the error u in the velocity. KL grows at a quarter of that."""
        if t <= self.t0:
            return 0.0
        error = self.error.until(t)
        figures = error.estimates if error.bounds is None else error.bounds
        slopes = (figures[-1] - figures[[0, -2]]) / (error.times[-1] - error.times[[0, -2]])
        return float(4 * slopes.max())

    def tail_quadrature(self, t: float, n: int, rng: Rng) -> tuple[Floats, Floats]:
        """Returns points and weights that reach further into the tails, if the path has such."""
        return next(self.quadrature(np.array([t]), n, rng))

    def quadrature_for(
        self, t: float, integrand: Callable[[Floats], Array], n: int, rng: Rng
    ) -> tuple[Floats, Floats]:
        """Returns points and weights that suit this integrand, if the path can adapt them."""
        return next(self.quadrature(np.array([t]), n, rng))

    def probability(self, t: float, low: Floats, high: Floats) -> float | None:
        """Returns the mass in a box, or None if that takes an average over points."""
        return None

    def marginal(self, t: float, axes: list[int]) -> ProbabilityPath | None:
        """Returns the law of some coordinates at time t, or None if that takes a fit to draws."""
        return None

    def stored(self) -> Archive:
        """Returns what a file needs beside the domain and error: by default, the added fields."""
        added = (entry.name for entry in fields(self)[len(fields(ProbabilityPath)) :])
        return Archive({}, packed("path", self, added))

    @classmethod
    def restored(
        cls, domain: Domain, error: Error, archive: Archive, initial: Distribution | None
    ) -> Self:
        """Undoes `stored`. `initial` is the equation's start, if the user has passed one."""
        return cls(domain, error, **unpacked("path", archive.arrays))

    def given(self, equation: Equation) -> Self:
        """Returns the path for use beside its equation, from which it may take exact values."""
        return self

    def true_log_densities(self, equation: DriftDiffusion, t: float, x: Floats, rng: Rng) -> Floats:
        """Returns the logs of independent estimates of the true density, each one unbiased."""
        raise ValueError(f"{type(self).__name__} offers no corrected density")

    def transport(self, x: Floats, t_from: float, t_to: float) -> Floats:
        """Returns where dx/dt = v carries x, forwards or backwards in time."""
        # Each stretch between the error's times is solved apart, so that no step skips a pulse.
        times, rng = self.error.times, np.random.default_rng(0)
        stops = np.unique(np.r_[t_from, times[(times - t_from) * (t_to - times) > 0], t_to])
        for before, after in pairwise(stops if t_from < t_to else stops[::-1]):
            widths = [self.typical_points(t, 64, rng).std(0) for t in (before, after)]
            x = self._integrated(x, before, after, np.minimum(*widths))
        return x

    def trajectories(self, times: Floats, n: int, rng: Rng) -> Floats:
        """Returns n independent paths of dx/dt = v at the rising `times`, as (times, n, d)."""
        stops = [self.draw(times[0], n, rng)]
        for before, after in pairwise(times if n else ()):
            stops.append(self.transport(stops[-1], before, after))
        return np.resize(stops, (len(times), n, self.dim))

    def snapshots(self, times: Floats, n: int, rng: Rng) -> Floats:
        """Returns n draws at each of the rising `times`. Different times may share their noise."""
        return np.array([self.draw(t, n, rng) for t in times])

    def typical_points(self, t: float, n: int, rng: Rng) -> Floats:
        """Returns n points that show where p_t lies. They need not follow it exactly."""
        return self.draw(t, n, rng)

    def _integrated(self, x: Floats, before: float, after: float, width: Floats) -> Floats:
        """The unknown is the displacement in units of `width`, so that no units matter."""
        inside = just_inside(*sorted((before, after)))

        def rate(share: float, y: Floats) -> Floats:
            t = np.clip(before + share * (after - before), *inside)
            v = self.velocity(t, self.domain.fold(x + y.reshape(x.shape) * width))
            return ((after - before) * v / width).ravel()

        # The solver controls the mean error, and a few points may turn abruptly.
        error = 1e-6 / np.sqrt(len(x))
        path = solve_ivp(rate, (0, 1), np.zeros(x.size), t_eval=[1], rtol=error, atol=error)
        if not path.success:
            raise SolveError(f"the velocity cannot be followed from t = {before:g}: {path.message}")
        return x + path.y.reshape(x.shape) * width


def chunks(n: int, dim: int) -> list[slice]:
    """Cuts n points into runs whose length is a multiple of any block that compiled code sees."""
    return slices(n, 512 * max(1, CHUNK_VALUES // 512 // max(dim, 16)))


def in_chunks(function: Callable[[Floats], Floats], x: Floats, shape: tuple[int, ...]) -> Floats:
    """Applies a row-wise function, whose value for one point has this shape, in bounded memory."""
    result = np.empty((len(x), *shape))
    for rows in chunks(*x.shape):
        result[rows] = function(x[rows])
    return result
