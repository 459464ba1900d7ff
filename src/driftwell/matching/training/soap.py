"""SOAP (Vyas et al., 2024): Adam in the eigenbases of Shampoo's two factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from driftwell.core.arrays import Array, namespace, to_host
from driftwell.core.devices import placed

# Self-consistency makes the gradient field rotate, and more momentum would spin up.
MOMENTUM = 0.92
MEMORY = 0.99
# Longer axes cost more to diagonalise than that saves.
LONGEST_ROTATED_AXIS = 512


class Axis(NamedTuple):
    """One axis of a weight matrix: the covariance of its gradients, and the basis in use.

    The basis's transpose is kept too, since compiled code would copy it at every step.
    """

    covariance: Array
    basis: Array
    transposed: Array


class Moments(NamedTuple):
    """Adam's two moments of one weight matrix, in the bases of its rows and its columns."""

    first: Array
    second: Array
    rows: Axis | None
    columns: Axis | None

    def rotate(self, matrix: Array) -> Array:
        matrix = matrix if self.rows is None else self.rows.transposed @ matrix
        return matrix if self.columns is None else matrix @ self.columns.basis

    def restore(self, matrix: Array) -> Array:
        matrix = matrix if self.rows is None else self.rows.basis @ matrix
        return matrix if self.columns is None else matrix @ self.columns.transposed


@partial(jax.tree_util.register_dataclass, data_fields=["steps", "moments"], meta_fields=["groups"])
@dataclass(frozen=True)
class SoapState:
    """The steps so far, and the moments of each group of weights that count as one matrix."""

    steps: Array | np.float32
    moments: list[Moments]
    groups: tuple[tuple[int, ...], ...]

    def matrices(self, leaves: Sequence[Array]) -> list[Array]:
        xp = namespace(leaves[0])
        return [xp.concatenate([leaves[i] for i in group], -2) for group in self.groups]


def scale_by_soap(joined: bool = True) -> optax.GradientTransformation:
    """Returns SOAP for weights of shape (..., rows, columns). Call `refresh_bases` now and then.

    If `joined`, weights of one shape count as one tall matrix, which leaves fewer bases to find.
    """

    def init(params: Any) -> SoapState:
        leaves = jax.tree.leaves(params)
        kinds = [leaf.shape if joined else index for index, leaf in enumerate(leaves)]
        groups = [tuple(i for i, own in enumerate(kinds) if own == k) for k in dict.fromkeys(kinds)]
        state = SoapState(np.float32(0), [], tuple(groups))
        return replace(state, moments=list(map(_empty, state.matrices(leaves))))

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, SoapState]:
        leaves, structure = jax.tree.flatten(gradients)
        count, steps = state.steps + 1, list(leaves)
        debias = jnp.sqrt(1 - MEMORY**count) / (1 - MOMENTUM**count)
        moments = list(map(_absorb, state.moments, state.matrices(leaves), strict=True))
        for new, group in zip(moments, state.groups, strict=True):
            step = debias * new.restore(new.first * jax.lax.rsqrt(new.second + 1e-30))
            for index, part in zip(group, jnp.split(step, len(group), -2), strict=True):
                steps[index] = part
        return jax.tree.unflatten(structure, steps), replace(state, steps=count, moments=moments)

    return optax.GradientTransformation(init, update)


def refresh_bases(state: SoapState, gradients: Sequence[Array], steps: int) -> SoapState:
    """Diagonalises anew, from some of the gradients of the last so many steps, on a first axis.

    It runs on the host, which takes no longer than compiled code and saves compiling it.
    """
    state = to_host(state)
    pairs = zip(state.moments, state.matrices(gradients), strict=True)
    return placed(replace(state, moments=[_refresh(*pair, MEMORY**steps) for pair in pairs]))


def _empty(weights: Array) -> Moments:
    def side(size: int) -> Axis | None:
        if not 1 < size <= LONGEST_ROTATED_AXIS:
            return None
        identity = np.tile(np.eye(size, dtype=weights.dtype), (*weights.shape[:-2], 1, 1))
        return Axis(0 * identity, identity, identity)

    zeros = np.zeros(weights.shape, weights.dtype)
    return Moments(zeros, zeros, side(weights.shape[-2]), side(weights.shape[-1]))


def _absorb(moments: Moments, gradient: Array) -> Moments:
    rotated = moments.rotate(gradient)
    return moments._replace(
        first=MOMENTUM * moments.first + (1 - MOMENTUM) * rotated,
        second=MEMORY * moments.second + (1 - MEMORY) * rotated**2,
    )


def _refresh(moments: Moments, gradients: Array, kept: float) -> Moments:
    def turn(
        side: Axis | None, gradients: Array, first: Array, second: Array
    ) -> tuple[Axis | None, Array, Array]:
        if side is None:
            return None, first.mT, second.mT
        wide = np.concatenate(list(gradients), axis=-1)
        covariance = kept * side.covariance + wide @ wide.mT
        size = np.einsum("...ii", covariance)[..., None, None] + 1e-30
        # NumPy raises on what is not finite, where the run should go on to report its divergence.
        basis = np.linalg.eigh(np.nan_to_num(covariance / size))[1]
        change = side.transposed @ basis
        return Axis(covariance, basis, basis.mT), first.mT @ change, second.mT @ change**2

    # Each turn transposes, so the second acts on the columns and puts the axes back.
    rows, first, second = turn(moments.rows, gradients, moments.first, moments.second)
    columns, first, second = turn(moments.columns, gradients.mT, first, second)
    return Moments(first, second, rows, columns)
