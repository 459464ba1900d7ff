"""The default velocity network: small, with a divergence in closed form."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, transposed
from driftwell.matching import chebyshev
from driftwell.matching.field import Field
from driftwell.matching.frame import Cloud, Pose

TIME_TERMS = 4


class GatedNetwork(Field):
    """Two hidden layers that both feed the output, plus an affine map.

    Time enters through each unit's gain, bias and output gate, which are Chebyshev series in s.
    The weights are shared over time, so div u costs one more matrix product whatever d is.
    """

    inner: Array  # (d, h1)
    middle: Array  # (h1, h2)
    outer: Array  # (h1 + h2, d)
    gains: Array  # (terms, h1 + h2)
    biases: Array  # (terms, h1 + h2)
    gates: Array  # (terms, h1 + h2)
    affine: Array  # (terms, (d + 1) * d)

    @classmethod
    def at_rest(cls, rng: np.random.Generator, dim: int, first: int, second: int) -> Self:
        """Random features, and a velocity of zero."""
        constant = np.eye(TIME_TERMS)[:, :1]
        # In few dimensions there are units to spare for sharp features and for the tails.
        sharpness = np.geomspace(1, 1 + 3 / dim, first)
        spread = np.r_[sharpness * (1 + 0.7 / dim), np.full(second, 0.5)]
        directions = rng.standard_normal((dim, first))
        weights = (
            directions / np.linalg.norm(directions, axis=0) * sharpness,
            rng.standard_normal((first, second)) / np.sqrt(first),
            np.zeros((first + second, dim)),
            constant * np.ones(first + second),
            constant * spread * rng.standard_normal(first + second),
            constant * np.ones(first + second),
            np.zeros((TIME_TERMS, (dim + 1) * dim)),
        )
        return cls(*(matrix.astype(np.float32) for matrix in weights))

    def __call__(self, s: Array, z: Array) -> Array:
        return self.with_divergence(s, z)[0]

    def with_divergence(self, s: Array, z: Array, mix: Array = None) -> tuple[Array, Array]:
        basis = chebyshev.basis(s, len(self.gains))[:, None]
        gain, bias, gate, affine = (
            (basis * series).sum(0) for series in (self.gains, self.biases, self.gates, self.affine)
        )
        affine = affine.reshape(-1, self.outer.shape[1])
        cut = len(self.middle)
        outer = gate[:, None] * self.outer
        first, first_slope = _activate(z @ self.inner * gain[:cut] + bias[:cut])
        second, second_slope = _activate(first @ self.middle * gain[cut:] + bias[cut:])
        value = first @ outer[:cut] + second @ outer[cut:] + z @ affine[:-1] + affine[-1]

        # The trace of a product of Jacobians closes the chain: output j meets input j.
        inner, linear = self.inner * gain[:cut], affine[:-1]
        if mix is not None:
            inner, linear = mix @ inner, linear @ mix
        loops = self.middle * gain[cut:] * (inner.T @ outer[cut:].T)
        direct = (inner.T * outer[:cut]).sum(1)
        divergence = (first_slope @ loops * second_slope).sum(1) + first_slope @ direct
        return value, divergence + jnp.trace(linear)

    def continued(self, old: Pose, new: Pose) -> Self:
        """Holds dx/dt as it was at the old window's end."""
        # Every Chebyshev polynomial is 1 at the window's end.
        gain, bias, gate, affine = (
            series.sum(-2, keepdims=True)
            for series in (self.gains, self.biases, self.gates, self.affine)
        )
        cut, dim = self.middle.shape[-2], self.outer.shape[-1]
        # For rows: old z = shift + new z @ forth, and new dz/ds = old dz/ds @ back + frames' gap.
        shift = old.enter(Cloud(new.mean[:, None])).position
        forth = transposed(old.inverse @ new.scale)
        stretch = new.pace / old.pace
        back = stretch * np.linalg.inv(forth)
        gap = np.concatenate(
            [
                stretch * forth @ transposed(old.scale_rate) - transposed(new.scale_rate),
                stretch * old.motion(shift) - new.mean_rate[:, None],
            ],
            axis=1,
        )
        bias[..., :cut] += shift @ self.inner * gain[..., :cut]
        linear, offset = np.split(affine.reshape(-1, dim + 1, dim), [dim], axis=1)
        affine = np.concatenate([forth @ linear, offset + shift @ linear], 1) @ back
        affine += gap @ transposed(new.inverse)
        constant = np.eye(self.gains.shape[-2])[:, :1]
        weights = (
            forth @ self.inner,
            self.middle,
            self.outer @ back,
            *(constant * row for row in (gain, bias, gate, affine.reshape(len(affine), 1, -1))),
        )
        return type(self)(*(matrix.astype(np.float32) for matrix in weights))


@jax.custom_jvp
def _activate(a: Array) -> tuple[Array, Array]:
    """a / sqrt(a^2 + 2) and its slope: bounded like tanh, and several times cheaper on a CPU."""
    q = jax.lax.rsqrt(a * a + 2)
    return a * q, 2 * q**3


@_activate.defjvp
def _activate_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (a,), (change,) = primals, tangents
    value, slope = _activate(a)
    return (value, slope), (slope * change, -3 * a * slope / (a * a + 2) * change)
