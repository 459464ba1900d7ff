"""Each observation's gradient, by differences whose steps depend on no units."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import Terms

# A step should change the terms by about this, in nats, and will do within this factor.
# Far from the top, where terms are larger than the third, their rounding calls for more.
CHANGE, SLACK, LARGE_TERM = 1e-5, 30.0, 1e3
FIRST_STEP, LARGEST_JUMP, MOST_TRIALS = 1e-6, 1e4, 6
# Scores that leave less than this share of their variance unexplained repeat each other.
COLLINEAR = 1e-9

TermsAt = Callable[[Floats], Terms]


@dataclass(frozen=True)
class Linearisation:
    """The terms at `vector`, and their `scores` (n, p), which were found with these `steps`."""

    vector: Floats
    terms: Terms
    scores: Floats
    steps: Floats

    @property
    def value(self) -> float:
        return float(self.terms.log_likelihood.sum())

    @property
    def mean_fall(self) -> float:
        """How far the terms lie below the greatest, on average."""
        return float(self.terms.log_likelihood.max() - self.terms.log_likelihood.mean())

    @cached_property
    def gradient(self) -> Floats:
        return self.scores.sum(0)

    def directions(self, is_free: np.ndarray, damping: float = 0.0) -> tuple[Floats, Floats]:
        """Returns moves (p, k) of the free parameters, each of about one standard error.

        The scores' outer product is the identity along them, but for Marquardt's `damping`. It also
        returns the moves that change no term at first order, on the scale of each parameter alone.
        """
        sizes = np.linalg.norm(self.scores, axis=0)
        is_felt = is_free & (sizes > 0)
        unit = self.scores[:, is_felt] / sizes[is_felt]
        variances, axes = np.linalg.eigh(unit.T @ unit)
        moves, is_kept = np.zeros((len(sizes), len(axes))), variances > COLLINEAR
        moves[is_felt] = axes / sizes[is_felt, None]
        return moves[:, is_kept] / np.sqrt(variances[is_kept] + damping), moves[:, ~is_kept]

    def lost_along(self, idle: Floats, is_free: np.ndarray) -> np.ndarray:
        """Tells which free parameters are not felt, or take part in one of the `idle` moves."""
        sizes = np.linalg.norm(self.scores, axis=0)
        shares = ((idle * sizes[:, None]) ** 2).sum(1)
        return is_free & ((sizes == 0) | (shares > np.sqrt(COLLINEAR)))


def linearised(
    terms_at: TermsAt, vector: Floats, steps: Floats | None, bounds: Floats, threads: Executor
) -> Linearisation:
    """`steps` are those that served at a nearby point, and `bounds` has shape (2, p)."""
    terms = terms_at(vector)
    first = FIRST_STEP * np.where(vector, np.abs(vector), 1) if steps is None else steps

    unit = max(1.0, np.abs(terms.log_likelihood).mean() / LARGE_TERM)

    def column(j: int) -> tuple[Floats, float]:
        step, score = first[j], np.zeros(len(terms.log_likelihood))
        for _ in range(MOST_TRIALS):
            step, change = _difference(terms_at, vector, j, step, bounds[:, j], terms)
            if change is None:
                step /= LARGEST_JUMP
                continue
            size = np.sqrt(np.mean(change**2)) / unit
            # A change as small as rounding shows that the parameter is not felt.
            score = change / step * (size > CHANGE / SLACK**3)
            if CHANGE / SLACK < size < CHANGE * SLACK:
                return score, step * CHANGE / size
            step *= np.clip(CHANGE / (size + 1e-300), 1 / LARGEST_JUMP**2, LARGEST_JUMP)
        return score, first[j]

    columns, found = zip(*threads.map(column, range(len(vector))), strict=True)
    return Linearisation(vector, terms, np.column_stack(columns), np.array(found))


def _difference(
    terms_at: TermsAt, vector: Floats, j: int, step: float, bounds: Floats, here: Terms
) -> tuple[float, Floats | None]:
    """Steps to the other side if a bound or an impossible observation is in the way."""
    for signed in (step, -step):
        moved = vector.copy()
        moved[j] += signed
        if bounds[0] <= moved[j] <= bounds[1] and moved[j] != vector[j]:
            change = terms_at(moved).log_likelihood - here.log_likelihood
            if np.isfinite(change).all():
                return moved[j] - vector[j], change
    return step, None
