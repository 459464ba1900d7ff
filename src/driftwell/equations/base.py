"""What every equation gives a solver: the velocity f_t(x; law) in dp/dt = -div(f p)."""

import hashlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats
from driftwell.core.pytrees import Compilable
from driftwell.distributions.domains import Domain, into_domain
from driftwell.distributions.numpyro_law import as_distribution

# A smooth start may have this much mass beyond a wall. It is mirrored back inside.
STRAY_MASS = 1e-3
# Each one ends a time window.
MOST_BREAKPOINTS = 4_000


class Law(NamedTuple):
    """The current law: its values at n points, and m weighted points that stand for it."""

    log_density: Array  # (n,)
    score: Array  # (n, d)
    samples: Array  # (m, d)
    weights: Array  # (m,), summing to one


class Equation(Compilable, ABC):
    """A mass-conserving equation on [0, t1]. Methods take a time and points x of shape (n, d)."""

    #: Whether f reads `law.samples`.
    interacts = False
    #: Whether f = f(score = 0) - diffusivity @ score, with no other use of the density.
    is_sde = False
    #: Whether the residual, weighted by the inverse diffusivity, bounds the KL divergence.
    has_bound = False
    #: Whether f depends on time other than through the law.
    driven = False
    numbers: ClassVar[tuple[str, ...]] = ("t1",)
    structure: ClassVar[tuple[str, ...]] = ("dim", "domain", "interacts", "has_bound")

    def __init__(self, initial: Any, t1: Any, domain: Domain | None, breakpoints: Any) -> None:
        self.initial = as_distribution(initial)
        self.dim = self.initial.dim
        self.t1 = checks.positive("t1", t1)
        self.breakpoints = None if breakpoints is None else _times("breakpoints", breakpoints)
        if domain is not None and not isinstance(domain, Domain):
            raise ValueError(f"domain must be a dw.Box or a dw.Periodic, found {domain!r:.80}")
        self.domain = domain and domain.in_dimension(self.dim)
        if self.domain is not None:
            outside = (
                1 - self.domain.contains(self.initial.draw(np.random.default_rng(0), 2**15)).mean()
            )
            if outside > STRAY_MASS:
                raise ValueError(
                    f"initial must lie in the domain, found {outside:.1%} of it outside"
                )

    @abstractmethod
    def velocity(self, t: Array, x: Array, law: Law) -> Array:
        """f_t(x; law), shape (n, d)."""

    @abstractmethod
    def diffusivity(self, t: Array, x: Array, law: Law) -> Array:
        """-df/dscore: diagonals (n, d) or matrices (n, d, d), with n = 1 if all are equal."""

    @abstractmethod
    def terms(self, t: Array, x: Array, y: Array) -> list[Array]:
        """The values of the user's own functions at one point x, with one partner y."""

    def check_law(self, t: float, x: Floats) -> None:
        """Refuses what the equation cannot do where the points x of its law have arrived."""

    def fold(self, x: Array, xp: Any = jnp) -> Array:
        """Users' functions see only points of the domain."""
        return into_domain(self.domain, x, xp)

    def probe_points(self) -> tuple[Floats, Floats]:
        """Times across the horizon and points of the start, on which functions are checked."""
        times = self.t1 * np.linspace(0, 1, 17)
        return times, self.fold(self.initial.draw(np.random.default_rng(0), 64), np)

    def fingerprint(self) -> str:
        """Equal for equal equations, under one version of JAX."""
        leaves, structure = jax.tree.flatten(self)
        numbers = (np.asarray(leaf).tobytes() for leaf in (*leaves, *self.probe_points()))
        return hashlib.sha256(b"".join([str(structure).encode(), *numbers])).hexdigest()

    def __repr__(self) -> str:
        domain = "" if self.domain is None else f", domain={self.domain}"
        return f"{type(self).__name__}(initial={self.initial}, t1={self.t1:g}{domain})"


def _times(name: str, given: Any) -> Floats:
    times = np.atleast_1d(checks.real_array(name, given))
    if times.ndim != 1:
        raise ValueError(f"{name} must be a list of times, found shape {times.shape}")
    checks.count(f"the number of {name}", len(times), 0, MOST_BREAKPOINTS)
    return np.unique(times)


def require_finite(name: str, values: Floats, times: Floats, x: Floats) -> None:
    """`values` has shape (times, points, ...)."""
    bad = np.argwhere(~np.isfinite(values))
    if len(bad):
        place = np.array2string(x[bad[0][1]], precision=4, threshold=8)
        raise ValueError(
            f"{name} must be finite, found NaN or infinity "
            f"at t = {times[bad[0][0]]:.4g}, x = {place}"
        )
