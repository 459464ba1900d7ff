"""Finds the directions along which a drift bends, where its law's log density will bend too."""

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.rates import slopes_and_drift
from driftwell.matching.density.frame import inverse

# Directions come from so many pairs of changes in the drift's Jacobian.
TRIALS = 4
# A change in the Jacobian below this share of its size is rounding.
FAINT_CHANGE = 1e-5


def jacobians_in_z(equation: DriftDiffusion, t: float, x: Floats, whitener: Array) -> Array:
    """Returns the drift's Jacobians at some of the points, for z = x @ whitener."""
    slopes = np.nan_to_num(slopes_and_drift(equation, t, x[:256])[0], posinf=0, neginf=0)
    return whitener.T @ slopes @ inverse(whitener).T


def bending_directions(slopes: Array, rng: Rng) -> Floats:
    """Returns unit vectors, by Jennrich's method, from Jacobians at some points. There may be none.

    If the drift is linear but for functions of some projections, two changes in its Jacobian have
    those as their generalised eigenvectors. If it is made of blocks, each vector lies in one.
    """
    changes, dim = slopes[1:] - slopes[0], slopes.shape[1]
    _, sizes, span = np.linalg.svd(changes.reshape(-1, dim), full_matrices=False)
    span, found = span[sizes > FAINT_CHANGE * np.linalg.norm(slopes)], np.empty((0, dim))
    for _ in range(TRIALS * bool(len(span))):
        first, second = np.tensordot(rng.standard_normal((2, len(changes))), changes @ span.T, 1)
        vectors = np.linalg.eig(np.linalg.lstsq(second, first)[0].T)[1]
        for direction in (vectors.real + vectors.imag).T @ span:
            direction /= np.linalg.norm(direction)
            if np.abs(found @ direction).max(initial=0) < 0.999:
                found = np.r_[found, [direction]]
    return found
