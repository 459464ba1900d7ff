"""A target that is known by its log density, up to a constant."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.devices import OnDevices
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.traced import Traced


class LogDensity:
    """Evaluates a function of one point, and its gradient, on `block` points at a time."""

    def __init__(self, function: Callable[..., Any], dim: int, block: int) -> None:
        traced = Traced("log_density", function, x=(dim,)).expect(())
        # The backward rule of a `custom_vjp` is traced only when the gradient is.
        self._evaluate = OnDevices(afresh()(jax.vmap(jax.value_and_grad(traced.__call__))))
        self.dim, self._block = dim, min(block, 4096)

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        """Where either is not finite, the log density is -inf and the score is zero."""
        values, scores = self._evaluate(x, size=self._block)
        inside = np.isfinite(values + scores.sum(1))
        if inside.all():
            return values, scores
        return np.where(inside, values, -np.inf), np.where(inside[:, None], scores, 0.0)

    def is_outside_support(self, x: Floats) -> np.ndarray:
        """Whether the density is zero or undefined there. A density that overflows is neither."""
        return ~(self._evaluate(x, size=self._block)[0] > -np.inf)

    def scores(self, x: Floats) -> Floats:
        """For particles, which must all lie in the support."""
        values, scores = self(x)
        if np.isinf(values).any():
            place = np.array2string(x[values.argmin()], precision=4, threshold=8)
            raise ValueError(f"log_density and its gradient must be finite, and are not at {place}")
        return scores
