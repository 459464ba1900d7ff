"""An invertible map, built of coupling layers, that is the identity at s = 0."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Rng, Scalar
from driftwell.matching import chebyshev
from driftwell.matching.networks.field import InvertibleField

TIME_TERMS = 3
# Bends are spread over this many standard deviations to either side.
REACH = 2.6

Pair = tuple[Array, Array]


class CouplingNetwork(InvertibleField):
    """Each layer moves some coordinates, by amounts that a small network reads from the others.

    A coordinate y is shifted and scaled, and then bent at each of a row of centres c:

        y -> c + sqrt(1 + e^2) (y - c) + e sqrt(w^2 + (y - c)^2).

    A bend is smooth and monotone, and -e undoes it. Affine layers alone cannot split a bump in two.
    Arrays run over layers first, and series in s over Chebyshev terms next.
    """

    inner: Array  # (layers, d, h)
    biases: Array  # (layers, terms, h)
    gates: Array  # (layers, terms, h)
    outer: Array  # (layers, h, (2 + bends) * moved)
    offsets: Array  # (layers, terms, (2 + bends) * moved)

    @classmethod
    def untrained(cls, rng: Rng, dim: int, layers: int, width: int, bends: int) -> Self:
        constant = np.eye(TIME_TERMS)[:, :1]
        outputs = (2 + bends) * len(cls.moved_by(0, dim))
        weights = (
            rng.standard_normal((layers, dim, width)) * 2 / np.sqrt(dim),
            constant * rng.standard_normal((layers, 1, width)) * 1.5,
            constant * np.ones((layers, 1, width)),
            np.zeros((layers, width, outputs)),
            np.zeros((layers, TIME_TERMS, outputs)),
        )
        return cls(*(matrix.astype(np.float32) for matrix in weights))

    @staticmethod
    def moved_by(layer: int, dim: int) -> Array:
        """Picks half of the coordinates. Pairs of layers swap halves, and each pair cuts anew."""
        stride = 2 ** (layer // 2 % max(1, (dim - 1).bit_length()))
        order = np.argsort(np.arange(dim) // stride % 2, kind="stable")
        return (order[::-1] if layer % 2 else order)[: (dim + 1) // 2]

    def forward(self, s: Scalar, z: Array) -> Pair:
        return self._through(s, z, backwards=False)

    def inverse(self, s: Scalar, z: Array) -> Pair:
        return self._through(s, z, backwards=True)

    def _through(self, s: Scalar, z: Array, backwards: bool) -> Pair:
        layers, dim, _ = self.inner.shape
        picks = np.eye(dim, dtype=np.float32)[[self.moved_by(k, dim) for k in range(layers)]]
        basis = chebyshev.basis(s, self.biases.shape[1])[:, None]

        # Points run along the last axis, so that every operation is on long rows.
        def apply(state: Pair, layer: tuple[CouplingNetwork, Array]) -> tuple[Pair, None]:
            (points, log_determinant), (weights, pick) = state, layer
            bias, gate, offset = (
                (basis * w).sum(0)[:, None]
                for w in (weights.biases, weights.gates, weights.offsets)
            )
            held = (1 - pick.sum(0))[:, None] * points
            a = weights.inner.T @ held + bias
            hidden = a * jax.lax.rsqrt(a * a + 2)
            amounts = s * ((gate * weights.outer).T @ hidden + offset)
            moved, slope = _bend(pick @ points, amounts.reshape(-1, len(pick), len(z)), backwards)
            return (held + pick.T @ moved, log_determinant + jnp.log(slope).sum(0)), None

        start: Pair = z.T, jnp.zeros_like(z[:, 0])
        points, log_determinant = jax.lax.scan(apply, start, (self, picks), reverse=backwards)[0]
        return points.T, log_determinant


class OneByOneCouplingNetwork(CouplingNetwork):
    """Each layer moves one coordinate, as published."""

    @staticmethod
    def moved_by(layer: int, dim: int) -> Array:
        return np.array([layer % dim])


def _bend(y: Array, amounts: Array, backwards: bool) -> Pair:
    """Applies the monotone map to each coordinate, or its inverse, and gives its slope."""
    shift, stretch, bends = amounts[0], amounts[1], amounts[2:]
    scale = stretch + jnp.sqrt(1 + stretch**2)
    centres = np.linspace(-REACH, REACH, len(bends), dtype=np.float32)
    width = 2 * REACH / max(1, len(bends) - 1)

    def bend(state: Pair, at: Pair) -> tuple[Pair, None]:
        (y, slope), (amount, centre) = state, at
        amount, offset = -amount if backwards else amount, y - centre
        level, arm = jnp.sqrt(1 + amount**2), jnp.sqrt(width**2 + offset**2)
        return (
            centre + level * offset + amount * arm,
            slope * (level + amount * offset / arm),
        ), None

    state = (y, 1 / scale) if backwards else (y * scale + shift, scale)
    y, slope = jax.lax.scan(bend, state, (bends, centres), reverse=backwards)[0]
    return (y - shift) / scale if backwards else y, slope
