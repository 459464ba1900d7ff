"""Tells a network where the drift's wells and ridges are.

A law that splits between deep wells has a trench along each ridge, which is far too sharp for a
network to find. The mixture of the wells' Gaussian laws has its trenches in the same places.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from scipy import linalg

from driftwell.core.arrays import Array, Floats, Scalar, namespace
from driftwell.equations.wells import Wells

# A well's feature falls by a factor e at this many standard deviations outside its basin.
REACH = 3.0
# The mixture's log density enters with this spread.
SPREAD = 2.0


class WellFeatures(NamedTuple):
    """Each well's share of the mixture at x, to a small `power`, and the mixture's log density.

    That log density is relative to one wide Gaussian, which is the last of the k + 1 components.
    It is standardised by a `centre` and a `scale`, which each run linearly over the window.
    """

    means: Array  # (k + 1, d)
    precisions: Array  # (k + 1, d, d)
    peaks: Array  # (k + 1,)
    power: Array
    centre: Array  # (2,)
    scale: Array  # (2,)

    @classmethod
    def of(cls, wells: Wells, x: Floats) -> Self:
        """Takes points x of the start."""
        means, precisions, peaks = wells
        units = means.std(0) + np.einsum("kii->ki", precisions).mean(0) ** -0.5
        squares = np.outer(units, units)
        covs = np.linalg.inv(precisions * squares)
        wide = covs.mean(0) + np.atleast_2d(np.cov((means / units).T, bias=True))
        # If no well is wider than this Gaussian, their ratio cannot grow in the tails.
        wide *= max(1, *(linalg.eigvalsh(cov, wide)[-1] for cov in covs))
        parts = np.r_[means, [means.mean(0)]], np.r_[precisions, [np.linalg.inv(wide) / squares]]
        power = np.array(1 / (REACH * np.median(wells.neighbours()[1])))
        plain = cls(*parts, np.r_[peaks, 0], power, np.zeros(2), np.ones(2))
        ended = plain.until(x, np.ones(len(x)))
        return ended._replace(centre=ended.centre[[1, 1]], scale=ended.scale[[1, 1]])

    def until(self, x: Floats, weights: Floats) -> Self:
        """Returns the features of the next window, at whose end the law has these points."""
        level = self._logs(x)[1]
        centre = np.average(level, weights=weights)
        scale = SPREAD / np.sqrt(1 + np.average((level - centre) ** 2, weights=weights))
        return self._replace(
            centre=np.array([self.centre[1], centre]), scale=np.array([self.scale[1], scale])
        )

    def __call__(self, s: Scalar, x: Array) -> Array:
        """Takes one time and points (n, d), or else k times and points (k, n, d)."""
        return self._values(s, *self._logs(x)[:2])

    def _values(self, s: Scalar, log_shares: Array, level: Array) -> Array:
        xp = namespace(level)
        centre, scale = (_at(s, ends)[..., None] for ends in (self.centre, self.scale))
        last = ((level - centre) * scale)[..., None]
        return xp.concatenate([xp.exp(self.power * log_shares), last], -1)

    def basins(self, x: Floats) -> Array:
        """Returns the index of each point's well."""
        return self._logs(x)[0].argmax(1)

    def with_derivatives(
        self, s: Array, x: Array, directions: Array, drift: Array
    ) -> tuple[Array, Array, Array]:
        """Returns the features, their slopes and their operator, as a `Perceptron` does."""
        log_shares, level, scores = self._logs(x)
        # These are the slopes and the operator of each Gaussian's log density.
        slopes = jnp.einsum("rnd,nkd->rnk", directions, scores)
        spreading = jnp.einsum("rnd,rne->nde", directions, directions)
        operator = (drift[:, None] * scores).sum(2)
        operator += jnp.einsum("nde,kde->nk", spreading, self.precisions)

        shares, own_slopes, own_operator = jnp.exp(log_shares), slopes[..., :-1], operator[:, :-1]
        mixed_slopes = (shares * own_slopes).sum(2, keepdims=True)
        squares = ((own_slopes - mixed_slopes) ** 2).sum(0)
        mixed_operator = (shares * (own_operator - squares)).sum(1, keepdims=True)

        values = self._values(s, log_shares, level)
        centre, scale = _at(s, self.centre), _at(s, self.scale)
        gain = self.power * values[:, :-1]
        change = (level[:, None] - centre) * jnp.diff(self.scale) - scale * jnp.diff(self.centre)
        all_slopes = gain * (own_slopes - mixed_slopes), scale * (mixed_slopes - slopes[..., -1:])
        all_operators = (
            gain * (own_operator - mixed_operator - self.power * squares),
            scale * (mixed_operator - operator[:, -1:]) + change,
        )
        return values, jnp.concatenate(all_slopes, 2), jnp.concatenate(all_operators, 1)

    def _logs(self, x: Array) -> tuple[Array, Array, Array]:
        """Returns the wells' log shares, the relative log density, and each Gaussian's score."""
        xp, (count, dim) = namespace(x), self.means.shape
        offsets, means = x - self.means[-1], self.means - self.means[-1]
        pulls = (means[:, None] @ self.precisions)[:, 0]
        scores = offsets @ self.precisions.reshape(-1, dim).T
        scores = pulls - scores.reshape(*x.shape[:-1], count, dim)
        logs = self.peaks + (scores * (offsets[..., None, :] - means)).sum(-1) / 2
        top = logs[..., :-1].max(-1, keepdims=True)
        total = top + xp.log(xp.exp(logs[..., :-1] - top).sum(-1, keepdims=True))
        return logs[..., :-1] - total, total[..., 0] - logs[..., -1], scores


def _at(s: Scalar, ends: Array) -> Array:
    return namespace(s).asarray(ends[0] + s * (ends[1] - ends[0]))
