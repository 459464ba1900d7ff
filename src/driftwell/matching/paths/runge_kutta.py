"""Explicit Runge-Kutta steps that compile one copy of the vector field, whatever the order."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, take


class Tableau(NamedTuple):
    """A Butcher tableau, with the weights that give its embedded error estimate."""

    stages: Floats
    weights: Floats
    error_weights: Floats


def _tableau(rows: list[list[float]], weights: list[float], lower: list[float]) -> Tableau:
    stages = np.array([row + [0.0] * (len(rows) - len(row)) for row in rows])
    return Tableau(stages, np.array(weights), np.subtract(weights, lower))


CLASSIC = _tableau([[], [1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6], [0, 0, 1, 0])
# The weights at a share of a classic step: the terms in that share, its square and its cube.
CLASSIC_DENSE_OUTPUT = np.array([[6, 0, 0, 0], [-9, 6, 6, -3], [4, -4, -4, 4]]) / 6
# Cash and Karp (1990): order five with an embedded order four, in six stages.
CASH_KARP = _tableau(
    [
        [],
        [1 / 5],
        [3 / 40, 9 / 40],
        [3 / 10, -9 / 10, 6 / 5],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096],
    ],
    [37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771],
    [2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4],
)


def radau_nodes(count: int) -> Floats:
    """Returns Radau's collocation nodes in (0, 1), which damp stiff modes.

    The last is moved off 1, where a forcing that jumps may already have its next value.
    """
    roots = np.polynomial.Legendre([0] * (count - 1) + [-1, 1]).roots().real
    return np.minimum((roots + 1) / 2, 1 - 1e-9)


def step[Tree](
    rates: Callable[[Array, Tree], Tree], state: Tree, s: Scalar, length: Array, tableau: Tableau
) -> tuple[Tree, Tree]:
    """Returns the state at s + length, and an estimate of its error."""
    slopes = _slopes(rates, state, s, length, tableau)
    moved = jax.tree.map(jnp.add, state, _combined(length * tableau.weights, slopes))
    return moved, _combined(length * tableau.error_weights, slopes)


def states_at[Tree](
    rates: Callable[[Array, Tree], Tree], state: Tree, times: Array, steps: int
) -> Tree:
    """Takes so many classic steps from 0 to the last of the rising `times`, and stacks the states.

    The earlier times are read off the steps' dense output, and so cost no evaluation.
    """
    length = times[-1] / steps

    def advance(index: Array, states: Tree) -> Tree:
        slopes = _slopes(rates, take(states, -1), index * length, length, CLASSIC)
        share = jnp.clip(times / length - index, 0, 1)[:, None]
        first, second, third = CLASSIC_DENSE_OUTPUT
        weights = length * share * (first + share * (second + share * third))
        return jax.tree.map(jnp.add, states, _combined(weights, slopes))

    copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(times), *leaf.shape)), state)
    return jax.lax.fori_loop(0, steps, advance, copies)


def _slopes[Tree](
    rates: Callable[[Array, Tree], Tree], state: Tree, s: Scalar, length: Array, tableau: Tableau
) -> Tree:
    """Returns the rates at a step's stages, on a new first axis."""

    def stage(index: Array, slopes: Tree) -> Tree:
        row = length * jax.lax.dynamic_index_in_dim(tableau.stages, index, keepdims=False)
        slope = rates(s + row.sum(), jax.tree.map(jnp.add, state, _combined(row, slopes)))
        return jax.tree.map(
            lambda all_, one: jax.lax.dynamic_update_index_in_dim(
                all_, one.astype(all_.dtype), index, 0
            ),
            slopes,
            slope,
        )

    count = len(tableau.weights)
    empty = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), state)
    return jax.lax.fori_loop(0, count, stage, empty)


def _combined[Tree](weights: Array, slopes: Tree) -> Tree:
    """Sums the stages' slopes, with the weights on the last axis."""

    def weigh(leaf: Array) -> Scalar:
        factors, new_axes = weights.astype(leaf.dtype), [None] * (leaf.ndim - 1)
        return sum(factors[..., i, *new_axes] * leaf[i] for i in range(len(leaf)))

    return jax.tree.map(weigh, slopes)
