"""What every equation gives a solver: the velocity f_t(x; law) in dp/dt = -div(f p)."""

import copy
import hashlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Scalar
from driftwell.core.parametric import is_parametric
from driftwell.core.pytrees import Compilable
from driftwell.distributions.conversion import as_distribution
from driftwell.distributions.domains import Domain, whole_space
from driftwell.equations.moving_walls import MovingWalls
from driftwell.tracing.traced import Traced

# A smooth start may have this much mass beyond a wall. It is mirrored back inside.
STRAY_MASS = 1e-3
# Each one ends a time window.
MOST_BREAKPOINTS = 4_000


class LawOnPoints(NamedTuple):
    """What an equation reads of the current law: values at n points, and m weighted samples."""

    log_density: Array  # (n,)
    score: Array  # (n, d)
    samples: Array  # (m, d). With no interaction, m may be zero.
    weights: Array  # (m,), summing to one


class Equation(Compilable, ABC):
    """An equation on [0, t1]. Its methods take points x of shape (n, d)."""

    #: Whether f reads `law.samples`.
    interacts = False
    #: Whether f = f(score = 0) - diffusivity @ score, with no other use of the density.
    is_sde = False
    #: Whether the residual, weighted by the inverse diffusivity, bounds the KL divergence.
    has_bound = False
    #: Whether f depends on time other than through the law.
    depends_on_time = False
    #: The rate at which mass is removed, as a function of (t, x).
    killing: Traced | None = None
    moving_walls: MovingWalls | None = None
    numbers: ClassVar[tuple[str, ...]] = ("t1",)
    structure: ClassVar[tuple[str, ...]] = ("dim", "domain", "interacts", "has_bound")

    def __init__(self, initial: Any, t1: Any, domain: Domain | None, breakpoints: Any) -> None:
        self.initial = as_distribution(initial)
        self.dim = self.initial.dim
        self.t1 = checks.positive("t1", t1)
        self.states_breakpoints = breakpoints is not None
        if is_parametric():
            # Bounds and times may be traced too, so they are kept as they were given.
            self.given_domain, self.breakpoints = domain, breakpoints
            self.domain = whole_space(self.dim)
            return
        given = [] if breakpoints is None else breakpoints
        self.breakpoints = np.unique(time_list("breakpoints", given, 0, MOST_BREAKPOINTS))
        if domain is not None and not isinstance(domain, Domain):
            raise ValueError(f"domain must be a dw.Box or a dw.Periodic, found {domain!r:.80}")
        self.domain = domain.in_dimension(self.dim) if domain else whole_space(self.dim)
        if any(self.domain.motions):
            self.moving_walls = MovingWalls(self.domain, self.t1)
        if self.domain.has_walls:
            draws = self.initial.draw(np.random.default_rng(0), 2**15)
            first = self.moving_walls.first_box if self.moving_walls else self.domain
            if (outside := 1 - first.contains(draws).mean()) > STRAY_MASS:
                raise ValueError(
                    f"initial must lie in the domain, found {outside:.1%} of it outside"
                )

    @property
    def loses_mass(self) -> bool:
        """Whether a wall absorbs, or there is a killing rate."""
        domain = self.moving_walls.first_box if self.moving_walls else self.domain
        return self.killing is not None or bool(domain.absorbs.any())

    def restated(self, **changes: Any) -> Self:
        """Returns the same equation with another `t1` or `initial`."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    @abstractmethod
    def velocity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        """Returns f_t(x; law), with shape (n, d)."""

    @abstractmethod
    def diffusivity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        """Returns -df/dscore as diagonals (n, d) or matrices (n, d, d). n is 1 if all are equal."""

    @abstractmethod
    def terms(self, t: Scalar, x: Array, y: Array) -> list[Array]:
        """Evaluates the user's own functions at one point x, with one partner y."""

    def check_law(self, t: float, x: Floats) -> None:
        """Refuses what the equation cannot do where the points x of its law have arrived."""

    def fold(self, x: Array) -> Array:
        """Brings points into the domain, since users' functions must see no others."""
        return self.domain.fold(x, jnp)

    def probe_points(self) -> tuple[Floats, Floats]:
        """Returns times across the horizon and points of the start, to check functions on."""
        times = self.t1 * np.linspace(0, 1, 17)
        return times, self.domain.fold(self.initial.draw(np.random.default_rng(0), 64))

    def fingerprint(self) -> str:
        """Returns a digest that equal equations share, under one version of JAX."""
        leaves, structure = jax.tree.flatten(
            (self, self.moving_walls) if self.moving_walls else self
        )
        numbers = (np.asarray(leaf).tobytes() for leaf in (*leaves, *self.probe_points()))
        # Checkpoints store this digest, and their format spells the whole space as None.
        text = str(structure).replace(repr(whole_space(self.dim)), "None")
        return hashlib.sha256(b"".join([text.encode(), *numbers])).hexdigest()

    def __repr__(self) -> str:
        domain = "" if self.domain.is_whole_space else f", domain={self.domain}"
        return f"{type(self).__name__}(initial={self.initial}, t1={self.t1:g}{domain})"


def time_list(name: str, given: ArrayLike, fewest: int, most: int) -> Floats:
    """Checks that an argument is one time or a list of times, and returns them as an array."""
    times = np.atleast_1d(checks.real_array(name, given))
    if times.ndim != 1:
        raise ValueError(f"{name} must be a list of times, found shape {times.shape}")
    checks.count(f"the number of {name}", len(times), fewest, most)
    return times


def require_finite(name: str, values: Floats, times: Floats, x: Floats) -> None:
    """Refuses NaN and infinity among `values`, which have shape (times, points, ...)."""
    bad = np.argwhere(~np.isfinite(values))
    if len(bad):
        place = np.array2string(x[bad[0][1]], precision=4, threshold=8)
        raise ValueError(
            f"{name} must be finite, found NaN or infinity "
            f"at t = {times[bad[0][0]]:.4g}, x = {place}"
        )
