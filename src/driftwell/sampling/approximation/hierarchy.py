"""Straightens funnels, by letting a few coordinates set the centres and scales of the others.

This is what writing a hierarchical model in non-centred form does. Here the form is learned from
draws and scores, for each coordinate, so it suits groups with much data and with little alike.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats

# No fit is trusted to narrow or widen a coordinate by more than this power of e.
MOST_LOG_SCALE = 30.0


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Maps w to y = f @ centres + exp(f @ log_scales) (w + f @ shifts), where f = features(u).

    The `parents` u are coordinates that the map leaves as they are. The first `bent` of them
    enter through curved features too. All three matrices have shape (features, d).
    """

    parents: np.ndarray
    bent: int
    centres: Floats
    log_scales: Floats
    shifts: Floats

    def forward(self, w: Floats) -> tuple[Floats, Floats, Callable[[Floats], Floats]]:
        """Returns y, the log Jacobian, and the map from a score at y to the score at w."""
        u = w[:, self.parents]
        features = features_of(u, self.bent)
        log_scales = self._log_scales(features)
        scales = np.exp(log_scales)
        spread = scales * (w + features @ self.shifts)

        def pull_back(score: Floats) -> Floats:
            own = score * scales
            slopes = score @ self.centres.T + own @ self.shifts.T
            slopes += (score * spread + 1) @ self.log_scales.T
            own[:, self.parents] += chained(slopes, u, self.bent)
            return own

        return spread + features @ self.centres, log_scales.sum(1), pull_back

    def inverse(self, y: Floats) -> tuple[Floats, Floats]:
        """Returns w, and the log Jacobian of `forward` there."""
        features = features_of(y[:, self.parents], self.bent)
        log_scales = self._log_scales(features)
        w = (y - features @ self.centres) * np.exp(-log_scales) - features @ self.shifts
        return w, log_scales.sum(1)

    def _log_scales(self, features: Floats) -> Floats:
        return (features @ self.log_scales).clip(-MOST_LOG_SCALE, MOST_LOG_SCALE)


def features_of(u: Floats, bent: int) -> Floats:
    """Returns 1, u, and two curves in each bent parent, whose tails are straight lines."""
    root = np.sqrt(1 + u[:, :bent] ** 2)
    return np.concatenate([np.ones((len(u), 1)), u, root, u[:, :bent] / root], axis=1)


def chained(slopes: Floats, u: Floats, bent: int) -> Floats:
    """Turns derivatives with respect to the features into those with respect to u."""
    root, count = np.sqrt(1 + u[:, :bent] ** 2), u.shape[1]
    own, curves = slopes[:, 1 : count + 1], slopes[:, count + 1 :]
    own[:, :bent] += curves[:, :bent] * u[:, :bent] / root + curves[:, bent:] / root**3
    return own
