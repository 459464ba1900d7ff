"""Maximises E_p[k u] - E_q[k c(u)] over linear functions u, for many kernels at once.

Newton's method takes one matrix product a step. The unknowns (w, b) give u(y) = w . y + b, so that
the products of the coordinates of y serve every kernel.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, namespace, slices, take
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernels import with_ones

# Newton's method leaves a problem once its typical log ratio changes by less than SETTLED.
MOST_NEWTON_STEPS, SETTLED = 40, 1e-3
# On the host, so many pairs at a time stay in the processor's cache.
CACHED_PAIRS = 2**15
# These keep the local Hessian invertible, even with no ridge and a single, distant neighbour.
LEAST_RIDGE, ROUNDING = 1e-8, 1e-13


class LocalProblems(NamedTuple):
    """Describes m problems on the same n particles. Each is divided by its kernel's mass in p.

    So a weight times c''(u) does not shrink with the ratio, and float32 does not turn denormal.
    """

    weights: Array  # (m, n): of the particles, summing to 1 / ratio in each row
    ratio: Array  # (m,): the kernel's mass in p over that in q
    target_mean: Array  # (m, d + 1): the local mean of (y, 1) in p
    ridge: Array  # (m,)


class _Guess(NamedTuple):
    unknowns: Array  # (m, d + 1)
    curvature: Array  # (m,): c''(u) where c'(u) is the ratio, which sets the scale of u
    trust: Array  # (m,): the most that a step may change the typical log ratio
    change: Array  # (m,): what the last step would have changed it by, at full length


def monomial_count(dim: int) -> int:
    return (dim + 1) * (dim + 2) // 2


def monomials_of(y: Array) -> Array:
    """Returns the product of each pair of entries of (y, 1), with one column for each row of y."""
    xp = namespace(y)
    basis = xp.stack([*with_ones(y).T])
    return xp.concatenate([basis[i] * basis[i:] for i in range(len(basis))])


def maximise(
    problems: LocalProblems,
    monomials: Array,
    divergence: FDivergence,
    steps: int | None,
    start: Array | None = None,
) -> Array:
    """Returns (w, b) for each problem, after so many steps or, given None, once it has settled.

    It sums over pairs in the precision of the weights, and solves the local systems in float64.
    """
    xp, (count, size) = namespace(problems.weights), problems.target_mean.shape
    level = divergence.h(problems.ratio)
    curvature = divergence.slopes(level)[1]
    if start is None:
        # With w = 0 the ratio is even, and the first step needs no further pass over the pairs.
        start, moments = level[:, None] * np.eye(size)[-1], problems.weights @ monomials.T
        q_term = problems.ratio[:, None] * moments[:, _triangle_index(size)[-1]]
        moments = curvature[:, None] * moments
    else:
        moments, q_term = _tilted_moments(start, problems.weights, monomials, divergence)
    guess = _Guess(start, curvature, trust=xp.ones_like(level), change=xp.zeros_like(level))
    solved, unsettled = np.empty((count, size)), np.arange(count)
    for left in reversed(range(1 if divergence.is_quadratic else steps or MOST_NEWTON_STEPS)):
        step, change = _newton_step(problems, guess, moments, q_term)
        # A fixed number of steps keeps to one rule, so that the field is smooth in x.
        trust = guess.trust if steps else _adapted_trust(guess, change)
        if not divergence.is_quadratic:
            step /= xp.hypot(1, change / trust)[:, None]
        guess = _Guess(guess.unknowns + step, guess.curvature, trust, change)
        if xp is np:
            solved[unsettled] = guess.unknowns
        if not left or (xp is np and change.max() < SETTLED):
            break
        if xp is np and change.min() < SETTLED:
            problems, guess, unsettled = take((problems, guess, unsettled), ~(change < SETTLED))
        moments, q_term = _tilted_moments(guess.unknowns, problems.weights, monomials, divergence)
    return solved if xp is np else guess.unknowns


def _newton_step(
    problems: LocalProblems, guess: _Guess, moments: Array, q_term: Array
) -> tuple[Array, Array]:
    """Returns the full step (m, d + 1), and how much it would change the typical log ratio."""
    xp, size = namespace(moments), guess.unknowns.shape[1]
    identity, curvature = np.eye(size), guess.curvature / problems.ratio
    penalty = (curvature * (problems.ridge + LEAST_RIDGE))[:, None] * (1 - identity[-1])
    gradient = problems.target_mean - q_term - penalty * guess.unknowns
    hessian = moments[:, _triangle_index(size)] * (1 + ROUNDING * identity)
    hessian += penalty[:, :, None] * identity
    step = xp.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
    # The floor keeps the root's derivative finite.
    return step, xp.sqrt(xp.abs((step * gradient).sum(1) * curvature) + 1e-30)


def _adapted_trust(guess: _Guess, change: Array) -> Array:
    """Doubles the trust while Newton's steps shrink, and otherwise halves it, down to 1."""
    xp = namespace(change)
    return xp.where(change < guess.change, 2 * guess.trust, xp.maximum(guess.trust / 2, 1))


def _tilted_moments(
    unknowns: Array, weights: Array, monomials: Array, divergence: FDivergence
) -> tuple[Array, Array]:
    """Returns the local means of c''(u) times all monomials, and of c'(u) times (y, 1)."""
    count, linear = weights.shape[1], _triangle_index(unknowns.shape[1])[-1]
    size = CACHED_PAIRS // len(weights) + 1 if isinstance(weights, np.ndarray) else count
    moments = q_term = 0 * unknowns[:, :1]
    unknowns = unknowns.astype(weights.dtype)
    for own in slices(count, size):
        basis = monomials[linear, own]
        ratios, curvatures = divergence.slopes(unknowns @ basis)
        part = (weights[:, own] * curvatures) @ monomials[:, own].T
        moments = moments + part
        is_same = ratios is curvatures
        q_term = q_term + (part[:, linear] if is_same else (weights[:, own] * ratios) @ basis.T)
    return moments, q_term


@cache
def _triangle_index(size: int) -> np.ndarray:
    """Tells where each entry of a symmetric matrix stands in its flattened upper triangle."""
    entries = np.zeros((size, size), int)
    entries[np.triu_indices(size)] = np.arange(monomial_count(size - 1))
    return np.maximum(entries, entries.T)
