"""An equation given by its velocity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Scalar
from driftwell.distributions.domains import Domain
from driftwell.equations.base import Equation, LawOnPoints
from driftwell.tracing.traced import Traced, unjitted

SAMPLES_OF_LAW = 512


@dataclass(frozen=True)
class LocalLaw:
    """The `law` that a user's velocity sees. `samples` has shape (512, d)."""

    _x: Array
    _log_density: Array
    _score: Array
    samples: Array

    def log_density(self, x: Array) -> Array:
        return self._at(x, self._log_density)

    def density(self, x: Array) -> Array:
        return jnp.exp(self.log_density(x))

    def score(self, x: Array) -> Array:
        return self._at(x, self._score)

    def _at(self, x: Array, value: Array) -> Array:
        if x is not self._x:
            raise ValueError("the law's density and score are known only at the velocity's own x")
        return value


class Continuity(Equation):
    """The continuity equation dp/dt = -div(velocity p), on [0, t1].

    Args:
        velocity: a function of (t, x, law) for one point x. It may call `law.log_density(x)`,
            `law.density(x)` and `law.score(x)` at that x, and average over `law.samples`.
        breakpoints: times at which the equation jumps, as for `FokkerPlanck`.
    """

    numbers = (*Equation.numbers, "_velocity")

    def __init__(
        self,
        velocity: Callable[..., Any],
        initial: Any,
        t1: float,
        domain: Domain | None = None,
        *,
        breakpoints: Any = None,
    ) -> None:
        super().__init__(initial, t1, domain, breakpoints)
        if not callable(velocity):
            raise ValueError(f"velocity must be a function of (t, x, law), found {velocity!r:.80}")
        point, velocity = (self.dim,), unjitted(velocity)
        self._velocity = Traced(
            "velocity",
            lambda t, x, *law: velocity(t, x, LocalLaw(x, *law)),
            "velocity(t, x, law)",
            t=(),
            x=point,
            log_density=(),
            score=point,
            samples=(SAMPLES_OF_LAW, self.dim),
        ).expect(point)
        self.interacts = self._velocity.reads("samples")
        self.depends_on_time = self._velocity.reads("t")

    def velocity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        return self._each(self._velocity.__call__, t, x, law)

    def diffusivity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        slopes = self._each(jax.jacfwd(self._velocity.__call__, 3), t, x, law)
        return jnp.maximum(-jnp.einsum("nii->ni", slopes), 0)

    def terms(self, t: Scalar, x: Array, y: Array) -> list[Array]:
        samples = jnp.broadcast_to(self.fold(y), (SAMPLES_OF_LAW, self.dim))
        return [self._velocity(t, self.fold(x), np.zeros(()), np.ones(self.dim), samples)]

    def _each(self, function: Callable[..., Array], t: Scalar, x: Array, law: LawOnPoints) -> Array:
        samples = jnp.resize(law.samples if self.interacts else x, (SAMPLES_OF_LAW, self.dim))
        return jax.vmap(function, (None, 0, 0, 0, None))(
            t, self.fold(x), law.log_density, law.score, self.fold(samples)
        )
