"""Turns the weights of simulated paths into a log density with little bias."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from driftwell.core.arrays import Array, namespace, take
from driftwell.fitting.data.base import NOTHING, Terms
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.paths.noise import Noise

# Two step sizes that differ by much more, in log density, are too coarse to extrapolate from.
LARGEST_CORRECTION = 1.0


class WeightSums(NamedTuple):
    """For each row, the sums of the weights and of their squares, in units of exp(`scale`)."""

    scale: Array
    first: Array
    second: Array

    @classmethod
    def empty(cls, zeros: Array) -> Self:
        return cls(zeros + NOTHING, zeros, zeros)

    def with_pairs(self, logs: Array) -> WeightSums:
        """Takes log weights (rows, 2 k), in which the opposite paths i and k + i count as one."""
        backend, xp = backend_of(logs), namespace(logs)
        logs = xp.where(xp.isfinite(logs), logs, NOTHING)
        scale = backend.constant(xp.maximum(self.scale, logs.max(1)))
        weights = xp.exp(logs - scale[:, None]).reshape(len(scale), 2, -1).mean(1)
        shrink = xp.exp(self.scale - scale)
        squares = self.second * shrink**2 + (weights**2).sum(1)
        return WeightSums(scale, self.first * shrink + weights.sum(1), squares)

    def log_mean(self, count: Array) -> Array:
        """The log of a mean is too low by half the mean's relative variance, which is added."""
        variance = (count * self.second / self.first**2 - 1) / (count - 1)
        return self.scale + namespace(variance).log(self.first / count) + variance / 2


def paired_kicks(
    noise: Noise, key: tuple[Array, ...], shape: tuple[int, ...], is_coarse: Any, step: Any
) -> Array:
    """Returns one step's noise for the `shape` (rows, pairs, d), and then its opposite.

    A coarse run follows the same Brownian paths as the fine one, two steps at a time.
    """
    first = noise.normals(shape, *key, step * (1 + is_coarse))
    half = backend_of(first).cond(
        is_coarse,
        lambda: (first + noise.normals(shape, *key, 2 * step + 1)) / np.sqrt(2),
        lambda: first,
    )
    return namespace(half).concatenate([half, -half], 1)


def extrapolated(coarse: Array, fine: Array) -> Array:
    """Removes the error of first order in the step, by Richardson's rule."""
    xp = namespace(fine)
    correction = xp.tanh((fine - coarse) / LARGEST_CORRECTION)
    return xp.where(fine > NOTHING / 2, fine + LARGEST_CORRECTION * correction, -np.inf)


def in_row_blocks[Tree](function: Callable[[Tree], Terms], rows: Tree, most: int) -> Terms:
    """Bounds the memory that one call takes."""
    count = len(first := jax.tree.leaves(rows)[0])
    blocks = -(-count // most)
    order = np.minimum(np.arange(blocks * -(-count // blocks)), count - 1).reshape(blocks, -1)
    found = backend_of(first).map(function, take(rows, order))
    return Terms(found.log_likelihood.ravel()[:count], found.doubt.ravel()[:count])
