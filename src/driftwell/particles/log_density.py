"""Evaluates a target that is known by its log density, up to a constant."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.devices import OnDevices
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.traced import Traced


class ScoredPoints(NamedTuple):
    """Holds points (n, d), with the target's log density (n,) and its gradient (n, d) at them."""

    x: Floats
    log_density: Floats
    score: Floats

    def replaced(self, mask: np.ndarray, other: ScoredPoints) -> ScoredPoints:
        """Takes the rows of `other` where the mask is true."""
        return jax.tree.map(lambda new, old: np.where(mask, new.T, old.T).T, other, self)


class LogDensity:
    """Evaluates a function of one point, and its gradient, on `block` points at a time."""

    def __init__(self, function: Callable[..., Any], dim: int, block: int) -> None:
        traced = Traced("log_density", function, x=(dim,)).expect(())
        # The backward rule of a `custom_vjp` is traced only when the gradient is.
        self._evaluate = OnDevices(afresh()(jax.vmap(jax.value_and_grad(traced.__call__))))
        self.dim, self._block = dim, min(block, 4096)

    def __call__(self, x: Floats) -> ScoredPoints:
        """Evaluates x (n, d). Points with no finite result get the value -inf and a zero score."""
        values, scores = self._evaluate(x, size=self._block)
        if not (inside := np.isfinite(values + scores.sum(1))).all():
            values, scores = np.where(inside, values, -np.inf), np.where(inside[:, None], scores, 0)
        return ScoredPoints(x, values, scores)

    def is_outside_support(self, x: Floats) -> np.ndarray:
        """Tells where the density is zero or undefined. A density that overflows is neither."""
        return ~(self._evaluate(x, size=self._block)[0] > -np.inf)

    def scores(self, x: Floats) -> Floats:
        """Returns the scores of particles, and refuses any that lie outside the support."""
        _, values, scores = self(x)
        if np.isinf(values).any():
            place = np.array2string(x[values.argmin()], precision=4, threshold=8)
            raise ValueError(f"log_density and its gradient must be finite, and are not at {place}")
        return scores
