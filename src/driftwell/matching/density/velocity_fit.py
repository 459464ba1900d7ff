"""A regression that gives the velocity, so that a stored solution needs no equation."""

from typing import NamedTuple, Self

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats, precise
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching import chebyshev
from driftwell.matching.density.queries import score_at, velocity_at
from driftwell.matching.density.window import DensityWindow

TIME_TERMS = 7
# Each anchor gives this many points, which are scattered this far in z.
COPIES, SCATTER = 4, 0.2
# The ridge, for features of unit size, keeps the regression well posed.
RIDGE = 1e-9


class VelocityFit(NamedTuple):
    """Gives the velocity from the network's units and the score, which bend where it does."""

    weights: Array  # (TIME_TERMS, features, d)

    @classmethod
    @precise()
    def of(cls, equation: DriftDiffusion, window: DensityWindow, anchors: Array) -> Self:
        z = anchors.repeat(COPIES, 0)
        z = z + SCATTER * np.random.default_rng(0).standard_normal(z.shape)
        fits = []
        for s in chebyshev.nodes(TIME_TERMS):
            t, x = float(window.time(s)), window.to_x(s, z)
            velocity = velocity_at(equation, window, t, x)
            is_sound = np.isfinite(velocity).all(1)
            features, velocity = _features(window, t, x[is_sound]), velocity[is_sound]
            gram = features.T @ features
            sizes = np.sqrt(np.diag(gram))[:, None] + 1e-300
            balanced = gram / sizes / sizes.T + RIDGE * np.eye(len(gram))
            fits.append(np.linalg.solve(balanced, features.T @ velocity / sizes) / sizes)
        return cls(chebyshev.series_through(np.array(fits)))

    def velocity(self, window: DensityWindow, t: float, x: Floats) -> Floats:
        terms = chebyshev.basis(float(window.local_time(t)), TIME_TERMS)
        return _features(window, t, x) @ np.tensordot(terms, self.weights, 1)


def _features(window: DensityWindow, t: float, x: Floats) -> Floats:
    # The units nearly cancel in the fit, so they need more digits than float32 has.
    network = jax.tree.map(lambda weights: np.asarray(weights, float), window.network)
    inputs = window._replace(network=network).inputs(float(window.local_time(t)), x)
    return np.c_[*network.hidden(0.5, inputs), inputs, score_at(window, t, x), np.ones(len(x))]
