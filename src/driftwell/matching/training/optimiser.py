"""One gradient step, with the gradient cut so that a stray point does no harm."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from driftwell.core.arrays import Array, to_host

# A gradient is cut to this multiple of the recent norm.
CLIP = 3.0


class OptimiserState(NamedTuple):
    """The optimiser's moments, and a running mean of the gradient's norm."""

    moments: optax.OptState
    usual_norm: Array

    @classmethod
    def begin(cls, optimiser: optax.GradientTransformation, weights: Any) -> Self:
        return cls(to_host(optimiser.init(weights)), np.zeros((), np.float32))

    def stepped[Weights](
        self, optimiser: optax.GradientTransformation, weights: Weights, gradient: Any, rate: Array
    ) -> tuple[Weights, Self]:
        norm = optax.tree.norm(gradient)
        finite = jnp.isfinite(norm)
        usual = jnp.where((self.usual_norm == 0) & finite, norm, self.usual_norm)
        factor = jnp.minimum(1, CLIP * usual / (norm + 1e-30))
        gradient = jax.tree.map(lambda g: jnp.where(finite, factor * g, 0), gradient)
        direction, moments = optimiser.update(gradient, self.moments)
        weights = jax.tree.map(lambda w, d: w - rate * d, weights, direction)
        usual = jnp.where(finite, 0.9 * usual + 0.1 * factor * norm, usual)
        return weights, type(self)(moments, usual)
