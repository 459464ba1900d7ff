"""An equation given by its velocity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.distributions.domains import Domain
from driftwell.equations.base import Equation, Law
from driftwell.tracing.traced import Traced, unjitted

CROWD_SIZE = 512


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
    """dp/dt = -div(velocity p).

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
            samples=(CROWD_SIZE, self.dim),
        ).expect(point)
        self.interacts, self.driven = self._velocity.reads("samples"), self._velocity.reads("t")

    def velocity(self, t: Array, x: Array, law: Law) -> Array:
        return self._each(self._velocity.__call__, t, x, law)

    def diffusivity(self, t: Array, x: Array, law: Law) -> Array:
        slopes = self._each(jax.jacfwd(self._velocity.__call__, 3), t, x, law)
        return jnp.maximum(-jnp.einsum("nii->ni", slopes), 0)

    def terms(self, t: Array, x: Array, y: Array) -> list[Array]:
        crowd = jnp.broadcast_to(self.fold(y), (CROWD_SIZE, self.dim))
        return [self._velocity(t, self.fold(x), np.zeros(()), np.ones(self.dim), crowd)]

    def _each(self, function: Callable[..., Array], t: Array, x: Array, law: Law) -> Array:
        crowd = jnp.resize(law.samples if self.interacts else x, (CROWD_SIZE, self.dim))
        return jax.vmap(function, (None, 0, 0, 0, None))(
            t, self.fold(x), law.log_density, law.score, self.fold(crowd)
        )
