"""SOAP (Vyas et al., 2024): Adam in the eigenbases of Shampoo's two factors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from driftwell.core.arrays import Array, to_host
from driftwell.core.devices import placed

# Self-consistency makes the gradient field rotate, and more momentum would spin up.
MOMENTUM = 0.92
MEMORY = 0.99
# Longer axes cost more to diagonalise than that saves.
LONGEST_ROTATED_AXIS = 512


class AxisStatistics(NamedTuple):
    """One axis of a weight matrix: the covariance of its gradients, and the basis in use."""

    covariance: Array
    basis: Array


class Moments(NamedTuple):
    first: Array
    second: Array
    rows: AxisStatistics | None
    columns: AxisStatistics | None

    def rotate(self, matrix: Array) -> Array:
        matrix = matrix if self.rows is None else self.rows.basis.mT @ matrix
        return matrix if self.columns is None else matrix @ self.columns.basis

    def restore(self, matrix: Array) -> Array:
        matrix = matrix if self.rows is None else self.rows.basis @ matrix
        return matrix if self.columns is None else matrix @ self.columns.basis.mT


class SoapState(NamedTuple):
    steps: Array | np.float32
    moments: list[Moments]


def scale_by_soap(joined: bool = True) -> optax.GradientTransformation:
    """Returns SOAP for weights of shape (..., rows, columns). Call `refresh_bases` now and then.

    If `joined`, weights of one shape count as one tall matrix, which leaves fewer bases to find.
    """

    def init(params: Any) -> SoapState:
        leaves = jax.tree.leaves(params)
        talls = (
            np.concatenate([leaves[i] for i in group], -2) for group in _groups(leaves, joined)
        )
        return SoapState(np.float32(0), list(map(_empty, talls)))

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        leaves, structure = jax.tree.flatten(gradients)
        count, moments, steps = state.steps + 1, [], list(leaves)
        debias = jnp.sqrt(1 - MEMORY**count) / (1 - MOMENTUM**count)
        for old, group in zip(state.moments, _groups(leaves, joined), strict=True):
            new = _absorb(old, jnp.concatenate([leaves[i] for i in group], -2))
            step = debias * new.restore(new.first * jax.lax.rsqrt(new.second + 1e-30))
            for index, part in zip(group, jnp.split(step, len(group), -2), strict=True):
                steps[index] = part
            moments.append(new)
        return jax.tree.unflatten(structure, steps), SoapState(count, moments)

    return optax.GradientTransformation(init, update)


def refresh_bases[State](state: State) -> State:
    """Diagonalises anew in any optimiser state that holds SOAP's moments.

    It runs on the host, which takes no longer than compiled code and saves compiling it.
    """
    return jax.tree.map(
        lambda node: placed(_refresh(to_host(node))) if isinstance(node, Moments) else node,
        state,
        is_leaf=lambda node: isinstance(node, Moments),
    )


def _groups(leaves: list[Array], joined: bool) -> list[list[int]]:
    shapes = [leaf.shape if joined else index for index, leaf in enumerate(leaves)]
    return [[i for i, own in enumerate(shapes) if own == shape] for shape in dict.fromkeys(shapes)]


def _empty(weights: Array) -> Moments:
    def side(size: int) -> AxisStatistics | None:
        if not 1 < size <= LONGEST_ROTATED_AXIS:
            return None
        identity = np.tile(np.eye(size, dtype=weights.dtype), (*weights.shape[:-2], 1, 1))
        return AxisStatistics(0 * identity, identity)

    zeros = np.zeros(weights.shape, weights.dtype)
    return Moments(zeros, zeros, side(weights.shape[-2]), side(weights.shape[-1]))


def _absorb(moments: Moments, gradient: Array) -> Moments:
    def widen(side: AxisStatistics | None, g: Array) -> AxisStatistics | None:
        return side and AxisStatistics(MEMORY * side.covariance + g @ g.mT, side.basis)

    rotated = moments.rotate(gradient)
    return Moments(
        MOMENTUM * moments.first + (1 - MOMENTUM) * rotated,
        MEMORY * moments.second + (1 - MEMORY) * rotated**2,
        widen(moments.rows, gradient),
        widen(moments.columns, gradient.mT),
    )


def _refresh(moments: Moments) -> Moments:
    def turn(
        side: AxisStatistics | None, first: Array, second: Array
    ) -> tuple[AxisStatistics | None, Array, Array]:
        if side is None:
            return None, first.mT, second.mT
        size = np.einsum("...ii", side.covariance)[..., None, None] + 1e-30
        # NumPy raises on what is not finite, where the run should go on to report its divergence.
        basis = np.linalg.eigh(np.nan_to_num(side.covariance / size))[1]
        change = side.basis.mT @ basis
        return (AxisStatistics(side.covariance, basis), first.mT @ change, second.mT @ change**2)

    # Each turn transposes, so the second acts on the columns and puts the axes back.
    rows, first, second = turn(moments.rows, moments.first, moments.second)
    columns, first, second = turn(moments.columns, first, second)
    return Moments(first, second, rows, columns)
