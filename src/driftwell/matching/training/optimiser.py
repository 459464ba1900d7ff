"""One gradient step, with the gradient cut so that a stray point does no harm."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from driftwell.core.arrays import Array, to_host
from driftwell.matching.training.soap import SoapState, refresh_bases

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
    ) -> tuple[Weights, Self, Array]:
        """Returns the weights and the state after one step, and the cut gradient as a vector."""
        flat, unravel = ravel_pytree(gradient)
        norm = jnp.sqrt(flat @ flat)
        finite = jnp.isfinite(norm)
        usual = jnp.where((self.usual_norm == 0) & finite, norm, self.usual_norm)
        factor = jnp.minimum(1, CLIP * usual / (norm + 1e-30))
        cut = jnp.where(finite, factor * flat, 0)
        direction, moments = optimiser.update(unravel(cut), self.moments)
        weights = jax.tree.map(lambda w, d: w - rate * d, weights, direction)
        usual = jnp.where(finite, 0.9 * usual + 0.1 * factor * norm, usual)
        return weights, type(self)(moments, usual), cut

    def refreshed(self, weights: Any, gradients: Array, steps: int) -> Self:
        """Renews SOAP's bases, if it has any, from some gradients of the last so many steps."""
        if not isinstance(self.moments, SoapState):
            return self
        leaves = jax.tree.leaves(weights)
        parts = np.split(np.asarray(gradients), np.cumsum([leaf.size for leaf in leaves[:-1]]), 1)
        shaped = [part.reshape(-1, *leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        return self._replace(moments=refresh_bases(self.moments, shaped, steps))
