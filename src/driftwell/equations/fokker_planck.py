"""The Fokker-Planck equation of an Ito diffusion."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from driftwell.core.arrays import Array, compiled, precise
from driftwell.core.tracing import Traced
from driftwell.equations.base import Equation, Law, require_finite
from driftwell.equations.diffusion import Diffusion, is_definite, multiply


class FokkerPlanck(Equation):
    """The law of dX = drift dt + sqrt(2 diffusion) dW, read as Ito, on [0, t1].

    Args:
        drift: a function of a time and one point of shape (d,), written in `jax.numpy`.
        diffusion: a scalar, a (d,) diagonal, a (d, d) matrix, or a function of (t, x) that
            gives one of those. It must be positive semi-definite.
        initial: the law at time 0.
        t1: the last time.
    """

    linear_in_score = True

    def __init__(self, drift: Callable[..., Any], diffusion: Any, initial: Any, t1: float) -> None:
        super().__init__(initial, t1)
        self._drift = Traced("drift", drift, t=(), x=(self.dim,)).expect((self.dim,))
        self.diffusion = Diffusion(diffusion, self.dim)
        self.driven = self._drift.reads("t") or self.diffusion.depends_on_time
        self.has_bound = self._check_values()

    def drift(self, t: Array, x: Array) -> Array:
        return jax.vmap(self._drift, (None, 0))(t, x)

    def velocity(self, t: Array, x: Array, law: Law) -> Array:
        spreading = self.diffusion.divergence(t, x) + multiply(self.diffusion(t, x), law.score)
        return self.drift(t, x) - spreading

    def diffusivity(self, t: Array, x: Array, law: Law) -> Array:
        return self.diffusion(t, x)

    def _check_values(self) -> bool:
        """Refuses NaN and indefinite diffusion, and tells whether the diffusion is definite."""
        times, x = self.probe_points()
        evaluate = jax.vmap(lambda t, x: (self.drift(t, x), self.diffusion(t, x)), (0, None))
        with precise():
            drifts, diffusions = map(np.asarray, compiled(evaluate)(times, x))
        require_finite("drift", drifts, times, x)
        require_finite("diffusion", diffusions, times, x)
        definite = [
            is_definite(values, f" at t = {t:.4g}")
            for t, values in zip(times, diffusions, strict=True)
        ]
        return all(definite)
