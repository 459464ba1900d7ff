"""A small perceptron of a point z and a local time s, which runs in NumPy and in JAX."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple, Self

import jax
import numpy as np

from driftwell.core.arrays import Array, Rng, Scalar, namespace
from driftwell.matching import chebyshev

TIME_TERMS = 6
# Time enters each layer with about the spread of the other inputs.
TIME_GAIN = 3.0
# Smooth first features extrapolate into the tails better than sharp ones do.
FIRST_GAIN = 0.6
# Each well has units of these gains, which bend at several distances from its ridges.
EDGE_GAINS = np.array([6.0, 12.0, 24.0, 48.0])
# The bypass has a positive weight, so that the mass stays finite. Its kink is smoothed this much.
SMOOTHING = 0.04
_TERM_SIZES = np.r_[1, np.full(TIME_TERMS - 1, 0.5)].astype(np.float32)


class Perceptron(NamedTuple):
    """Hidden layers that all feed the output, through weights that are Chebyshev series in s.

    Attributes:
        layers: matrices with a row for each input, then one for the time and one for the bias.
        outputs: for each layer (units + 1, TIME_TERMS), with a bias in the last row.
        bypass: a series (1, TIME_TERMS), or None. One more input then skips the layers, and its
            weight is the series' smoothed positive part.
    """

    layers: Sequence[Array]
    outputs: Sequence[Array]
    bypass: Array | None = None

    @classmethod
    def untrained(cls, rng: Rng, inputs: int, widths: tuple[int, ...]) -> Self:
        """Returns random features, with an output of zero."""
        layers = [
            np.r_[rng.standard_normal((m, n)) * np.sqrt(1.5 / m), np.zeros((2, n))]
            for m, n in pairwise((inputs, *widths))
        ]
        layers[0] *= FIRST_GAIN / np.sqrt(1.5)
        layers[0][-1] = rng.standard_normal(widths[0])
        zeros = [np.zeros((width + 1, TIME_TERMS), np.float32) for width in widths]
        return cls([layer.astype(np.float32) for layer in layers], zeros)

    def for_wells(self, count: int) -> Self:
        """Aims some untrained units at each of the last inputs, which are `WellFeatures`."""
        first, aimed = np.array(self.layers[0]), len(EDGE_GAINS) * count
        first[:, :aimed] = 0
        first[-2 - count : -2, :aimed] = np.kron(EDGE_GAINS, np.eye(count))
        first[-1, :aimed] = np.repeat(4 - EDGE_GAINS, count)
        return self._replace(
            layers=[first, *self.layers[1:]], bypass=np.zeros((1, TIME_TERMS), np.float32)
        )

    @property
    def input_size(self) -> int:
        return len(self.layers[0]) - 2 + (self.bypass is not None)

    def hidden(self, s: Scalar, z: Array) -> list[Array]:
        """Returns each hidden layer. s is one time, or one for each row of z."""
        z = z[:, : len(self.layers[0]) - 2]
        return [z := _activation(_affine(layer, s, z)) for layer in self.layers]

    def __call__(self, s: Scalar, z: Array) -> Array:
        """Returns the output, with shape (n,)."""
        pairs = zip(self.hidden(s, z), self.outputs, strict=True)
        series = reduce(add, (layer @ output[:-1] + output[-1] for layer, output in pairs))
        terms = (chebyshev.basis(s, TIME_TERMS) * _TERM_SIZES).astype(series.dtype)
        output = (series * terms).sum(-1)
        if self.bypass is None:
            return output
        return output + _positive(terms @ self.bypass[0])[0] * z[:, -1]

    def with_derivatives(
        self, s: Array, z: Array, directions: Array, drift: Array
    ) -> tuple[Array, Array, Array]:
        """Returns the output f, its slopes along `directions` R, and a second-order operator.

        The operator is df/ds + drift . grad f - the sum over R of R . Hessian . R. One forward
        pass carries all three. `directions` has shape (k, n, d), or (k, 1, d) if all n are equal.
        """
        terms = chebyshev.basis(s, TIME_TERMS) * _TERM_SIZES
        slopes, operator, series = directions, drift, 0 * terms
        all_slopes = all_operators = 0 * z[:, 0]
        if self.bypass is not None:
            weight, slope = _positive(terms @ self.bypass[0])
            all_slopes, all_operators = weight * slopes[..., -1], weight * operator[:, -1]
            time_slopes = chebyshev.slopes(s, TIME_TERMS) * _TERM_SIZES
            all_operators += slope * (time_slopes @ self.bypass[0]) * z[:, -1]
            series += weight * z[:, -1:] * np.eye(TIME_TERMS, dtype=np.float32)[0]
            z, slopes, operator = z[:, :-1], slopes[..., :-1], operator[:, :-1]
        for layer, output in zip(self.layers, self.outputs, strict=True):
            u, slopes = _affine(layer, s, z), slopes @ layer[:-2]
            operator = operator @ layer[:-2] + TIME_GAIN * layer[-2]
            z, (first, second) = _activation(u), activation_derivatives(u)
            operator = first * operator - second * _sum_of_squares(slopes)
            slopes, weights = first * slopes, output[:-1] @ terms
            series += z @ output[:-1] + output[-1]
            all_slopes = all_slopes + slopes @ weights
            all_operators = all_operators + operator @ weights
        change = series @ (chebyshev.slopes(s, TIME_TERMS) * _TERM_SIZES)
        return series @ terms, all_slopes, all_operators + change

    def with_features_of(self, trained: Perceptron) -> Self:
        """Takes over the hidden layers as they are at s = 1, if they have the same sizes."""
        is_alike = [m.shape for m in self.layers] == [m.shape for m in trained.layers]
        return self._replace(layers=trained.continued(0.0).layers) if is_alike else self

    def continued(self, pace: float) -> Self:
        """Returns a network that begins where this one ends, and changes `pace` times as fast."""
        layers = [
            np.r_[m[:-2], pace * m[-2:-1], m[-1:] + (1 + pace) * TIME_GAIN / 2 * m[-2]]
            for m in self.layers
        ]
        middle, end = chebyshev.basis(np.array([0.5, 1.0]), TIME_TERMS) * _TERM_SIZES
        series = np.zeros((TIME_TERMS, TIME_TERMS))
        series[:, :2] = np.c_[end + pace * (end - middle), pace * (end - middle)] / _TERM_SIZES[:2]
        outputs = [m @ series for m in self.outputs]
        bypass = None if self.bypass is None else self.bypass @ series
        return jax.tree.map(np.float32, type(self)(layers, outputs, bypass))


def _affine(layer: Array, s: Scalar, z: Array) -> Array:
    time = namespace(z).asarray(TIME_GAIN * (s - 0.5), z.dtype)[..., None]
    return z @ layer[:-2] + (time * layer[-2] + layer[-1])


def _activation(u: Array) -> Array:
    """This has the shape of SiLU, and needs no exponential."""
    return u * (0.5 + 0.5 * u * _reciprocal_root(u))


def activation_derivatives(u: Array) -> tuple[Array, Array]:
    q = _reciprocal_root(u)
    gate_slope = 2 * q * q * q
    return 0.5 + 0.5 * u * q + u * gate_slope, gate_slope * (2 - 3 * u * u * q * q)


def _positive(u: Array) -> tuple[Array, Array]:
    """Returns a smooth positive part, and its slope."""
    root = namespace(u).sqrt(u * u + SMOOTHING**2)
    return (u + root) / 2, (1 + u / root) / 2


def _reciprocal_root(u: Array) -> Array:
    return 1 / namespace(u).sqrt(u * u + 4)


def _sum_of_squares(slopes: Array) -> Array:
    # XLA fuses a written-out sum with its neighbours, and on a CPU that is much faster.
    return sum((row * row for row in slopes[1:]), slopes[0] ** 2)
