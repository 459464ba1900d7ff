"""The law at one time, and the queries on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Seed, generator, precise
from driftwell.core.files import PathLike
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import require_sde
from driftwell.solution import files
from driftwell.solution.error import Error
from driftwell.solution.path import chunks, in_chunks
from driftwell.solution.result import Result
from driftwell.tracing.traced import Traced

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_VALUES = 10**9
QUADRATURE_POINTS = 2**15


@dataclass(frozen=True, repr=False, eq=False)
class Law(Result):
    """The law of a solution at the time `t`, as `Solution.at` returns it.

    Points x have shape (d,) or (n, d), and results are NumPy arrays of float64.
    """

    t: float = field(kw_only=True)

    @property
    def error(self) -> Error:
        """The solution's error up to this time."""
        return self.path.error.until(self.t)

    @precise()
    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """Returns independent draws, with shape (n, d)."""
        n = checks.count("n", n, 0, MOST_VALUES // self.dim)
        return self.path.draw(self.t, n, generator(seed))

    def log_density(self, x: ArrayLike) -> Floats:
        return self._evaluate(self.path.log_density, x, (), outside=-np.inf)

    def density(self, x: ArrayLike) -> Floats:
        return np.exp(self.log_density(x))

    def score(self, x: ArrayLike) -> Floats:
        """Returns the gradient of the log density."""
        return self._evaluate(self.path.score, x, (self.dim,), outside=0.0)

    def velocity(self, x: ArrayLike) -> Floats:
        """Returns the v in dp/dt = -div(v p)."""
        return self._evaluate(self.path.velocity, x, (self.dim,), outside=0.0)

    def current(self, x: ArrayLike) -> Floats:
        """Returns the probability current v p."""
        return self.velocity(x) * self.density(x)[..., None]

    def expectation(
        self, f: Callable[..., Any], n: int = QUADRATURE_POINTS, seed: Seed = 0
    ) -> Floats:
        """Returns E[f(X)] on about n points. f takes one point, and is written in `jax.numpy`."""
        return self._average(Traced("f", f, x=(self.dim,)).on_rows, n, seed)

    def entropy(self) -> float:
        """Returns -E[log p], in nats."""
        return -float(self._average(self.log_density))

    def entropy_production(self) -> float:
        """Returns E[v^T D^-1 v]. It needs the equation, with a positive definite D."""
        sde = require_sde(self._equation("entropy_production"), "entropy_production")

        def rate(x: Floats) -> Array:
            values, v = sde.diffusion(self.t, x), self.velocity(x)
            if not diffusion.is_definite(np.asarray(values)):
                raise ValueError("entropy_production needs a positive definite diffusion")
            return (v * diffusion.multiply(diffusion.inverse(values, 0.0), v)).sum(1)

        return float(self._average(rate))

    def plot(self, variables: Sequence[int | str] | None = None) -> Figure:
        """Draws the density of one or two variables, with their probability current."""
        from driftwell.report.currents import current_figure

        return current_figure(self, variables)

    def save(self, path: PathLike) -> None:
        """Writes numbers and names only. The file replaces `path` whole or not at all."""
        files.write(path, files.LAW, self, t=self.t)

    def __repr__(self) -> str:
        return f"Law(dim={self.dim}, t={self.t:.4g}, status={self.status!r}, error={self.error})"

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

    @precise()
    def _average(
        self, function: Callable[[Floats], Array], n: int = QUADRATURE_POINTS, seed: Seed = 0
    ) -> Floats:
        n = checks.count("n", n, 1, MOST_VALUES // self.dim)
        ((x, weights),) = self.path.quadrature(np.array([self.t]), n, generator(seed))
        x, weights = x[weights != 0], weights[weights != 0]
        sums = [np.tensordot(weights[rows], function(x[rows]), 1) for rows in chunks(*x.shape)]
        return np.sum(sums, axis=0)


def as_points(x: ArrayLike, dim: int) -> Floats:
    """Checks that x holds points of this dimension along its last axis."""
    x = checks.real_array("x", x)
    if x.ndim == 0 and dim == 1:
        return x[None]
    if x.ndim == 0 or x.shape[-1] != dim:
        hint = ": for many points in one dimension, pass x[:, None]" * (dim == x.ndim == 1)
        raise ValueError(f"x must have shape ({dim},) or (n, {dim}), found {x.shape}{hint}")
    return x
