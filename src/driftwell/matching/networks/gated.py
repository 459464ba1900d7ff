"""The default velocity network: small, with a divergence in closed form."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Rng, Scalar
from driftwell.matching import chebyshev
from driftwell.matching.frame import AffineMap, PathPoints
from driftwell.matching.networks.field import Field, pair_rate

TIME_TERMS = 4
# Features stay in place until they are this many times sharper, for the law, than they began.
OUTGROWN = 1.4
# Aligned units bend within this many standard deviations, and leave this many others random.
ALIGNED_REACH, UNALIGNED = 3.0, 30

Pair = tuple[Array, Array]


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
    #: Further output weights on `features`, which gradient steps never see. (terms, features, d)
    head: Array | None = None

    @classmethod
    def untrained(cls, rng: Rng, dim: int, first: int, second: int) -> Self:
        """Returns random features, with a velocity of zero."""
        constant = np.eye(TIME_TERMS)[:, :1]
        sharpness = _first_sharpness(dim, first)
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

    def __call__(self, s: Scalar, z: Array) -> Array:
        return self.with_divergence(s, z)[0]

    def features(self, s: Scalar, z: Array) -> Array:
        """Returns what the output is linear in: both hidden layers, z and 1."""
        (first, _), (second, _) = self._layers(s, z)
        return jnp.concatenate([first, second, z, jnp.ones_like(z[:, :1])], axis=1)

    def _layers(self, s: Scalar, z: Array) -> tuple[Pair, Pair]:
        gain, bias, cut = _at(s, self.gains), _at(s, self.biases), len(self.middle)
        first = _activate(z @ self.inner * gain[:cut] + bias[:cut])
        return first, _activate(first[0] @ self.middle * gain[cut:] + bias[cut:])

    def with_divergence(self, s: Scalar, z: Array, mix: Array | None = None) -> tuple[Array, Array]:
        gain, cut = _at(s, self.gains), len(self.middle)
        affine = _at(s, self.affine).reshape(-1, self.outer.shape[1])
        outer = _at(s, self.gates)[:, None] * self.outer
        if self.head is not None:
            head = _at(s, self.head)
            outer, affine = outer + head[: len(outer)], affine + head[len(outer) :]
        (first, first_slope), (second, second_slope) = self._layers(s, z)
        value = first @ outer[:cut] + second @ outer[cut:] + z @ affine[:-1] + affine[-1]

        # The trace of a product of Jacobians closes the chain: output j meets input j.
        inner, linear = self.inner * gain[:cut], affine[:-1]
        if mix is not None:
            inner, linear = mix @ inner, linear @ mix
        loops = self.middle * gain[cut:] * (inner.T @ outer[cut:].T)
        direct = (inner.T * outer[:cut]).sum(1)
        divergence = (first_slope @ loops * second_slope).sum(1) + first_slope @ direct
        return value, divergence + jnp.trace(linear)

    def aligned(self, bases: Array) -> Self:
        """Turns untrained features to look along the rows of bases (k, r, d).

        Each basis bends at another level. The sharpest units, and zero rows, stay random.
        """
        inner, biases, (_, rank, dim) = self.inner.copy(), self.biases.copy(), bases.shape
        bases = bases[: max(inner.shape[1] - UNALIGNED, 0) // rank]
        sharpness = np.linalg.norm(inner[:, : len(bases) * rank], axis=0)
        levels = ALIGNED_REACH * ((2 * np.arange(len(bases)) + 1) / max(len(bases), 1) - 1)
        units = np.flatnonzero((rows := bases.reshape(-1, dim)).any(1))
        inner[:, units] = (rows.T * sharpness)[:, units]
        biases[0, units] = (levels.repeat(rank) * sharpness)[units]
        return dataclasses.replace(self, inner=inner, biases=biases)

    def trainable(self) -> Self:
        return dataclasses.replace(self, head=None)

    def damped(self, before: Self) -> Self:
        if (share := pair_rate(self.outer.shape[-1])) == 1:
            return self
        return dataclasses.replace(
            self, affine=before.affine + share * (self.affine - before.affine)
        )

    def continued(self, old: AffineMap, new: AffineMap) -> Self:
        """Holds dx/dt as it was at the old window's end, less the head.

        Features that the law has outgrown or left behind would make ripples: they move with it.
        """
        held = self._held(old, new)
        if held._sharpness() <= OUTGROWN * _first_sharpness(*self.inner.shape[-2:]).mean():
            return held
        moved = self._held(old._replace(mean=new.mean, scale=new.scale, inverse=new.inverse), new)
        return min(held, moved, key=GatedNetwork._sharpness)

    def _sharpness(self) -> float:
        """Returns the mean size of the first layer's inputs at s = 0, for standard normal z."""
        gain, bias = (row[..., 0, : self.inner.shape[-1]] for row in (self.gains, self.biases))
        return np.hypot(np.linalg.norm(self.inner, axis=-2) * gain, bias / 2).mean()

    def _held(self, old: AffineMap, new: AffineMap) -> Self:
        # Every Chebyshev polynomial is 1 at the window's end.
        gain, bias, gate, affine = (
            series.sum(-2, keepdims=True)
            for series in (self.gains, self.biases, self.gates, self.affine)
        )
        cut, dim = self.middle.shape[-2], self.outer.shape[-1]
        # For rows: old z = shift + new z @ forth, and new dz/ds = old dz/ds @ back + frames' gap.
        shift = old.to_z(PathPoints(new.mean[:, None])).position
        forth = (old.inverse @ new.scale).mT
        stretch = new.dt_ds / old.dt_ds
        back = stretch * np.linalg.inv(forth)
        gap = np.concatenate(
            [
                stretch * forth @ old.scale_rate.mT - new.scale_rate.mT,
                stretch * old.motion(shift) - new.mean_rate[:, None],
            ],
            axis=1,
        )
        bias[..., :cut] += shift @ self.inner * gain[..., :cut]
        linear, offset = np.split(affine.reshape(-1, dim + 1, dim), [dim], axis=1)
        affine = np.concatenate([forth @ linear, offset + shift @ linear], 1) @ back
        affine += gap @ new.inverse.mT
        constant = np.eye(self.gains.shape[-2])[:, :1]
        weights = (
            forth @ self.inner,
            self.middle,
            self.outer @ back,
            *(constant * row for row in (gain, bias, gate, affine.reshape(len(affine), 1, -1))),
        )
        return type(self)(*(matrix.astype(np.float32) for matrix in weights))


def _first_sharpness(dim: int, units: int) -> Array:
    """In few dimensions there are units to spare for sharp features and for the tails."""
    return np.geomspace(1, 1 + 3 / dim, units)


def _at(s: Scalar, series: Array) -> Array:
    basis = chebyshev.basis(s, len(series))
    return (basis.reshape(-1, *[1] * (series.ndim - 1)) * series).sum(0)


@jax.custom_jvp
def _activate(a: Array) -> Pair:
    """Returns a / sqrt(a^2 + 2) and its slope. It is bounded like tanh, and far cheaper."""
    q = jax.lax.rsqrt(a * a + 2)
    return a * q, 2 * q**3


@_activate.defjvp
def _activate_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (a,), (change,) = primals, tangents
    value, slope = _activate(a)
    return (value, slope), (slope * change, -3 * a * slope / (a * a + 2) * change)
