"""How fast an SDE mixes and whether it circulates, from differences of its drift at some points."""

from functools import partial
from typing import Any

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.core.devices import in_blocks
from driftwell.equations.drift_diffusion import DriftDiffusion

BLOCK = 256
# Differences are taken over this share of the points' spread.
OFFSET = 1e-2
# A drift whose Jacobian is lopsided by a smaller share, under the metric of D, has a potential.
ASYMMETRY = 0.02
# Loops are this share of the spread, since larger ones would straddle a sharp ridge.
LOOP_SIZE = 1e-4

_drift = jax.jit(DriftDiffusion.drift)


def drift_at(equation: DriftDiffusion, t: float, x: Floats) -> Floats:
    return in_blocks(partial(_drift, equation, np.float64(t)), x, BLOCK)


def force_at(equation: DriftDiffusion, t: float, x: Floats) -> Floats:
    """Returns D^-1 b, which for a constant D and a reversible drift is the steady law's score."""
    inverses = np.linalg.inv(
        equation.diffusion.matrices_at(t, x if equation.diffusion.depends_on_state else x[:1])
    )
    return (inverses @ drift_at(equation, t, x)[:, :, None])[:, :, 0]


def slopes_and_drift(equation: DriftDiffusion, t: float, x: Floats) -> tuple[Floats, Floats]:
    """Returns the Jacobians of b - div D, and its values."""
    return in_blocks(partial(_slopes_and_drift, equation, np.float64(t)), x, BLOCK)


def drift_rates(equation: DriftDiffusion, t: float, x: Floats) -> Floats:
    """Returns the size of the largest eigenvalue of the drift's Jacobian, at some of the points."""
    offsets, x, growth = OFFSET * x.std(0), x[:BLOCK], []
    drift, direction = drift_at(equation, t, x), np.random.default_rng(0).standard_normal(x.shape)
    for _ in range(8):
        direction /= np.linalg.norm(direction, axis=1, keepdims=True) + 1e-300
        direction = (drift_at(equation, t, x + offsets * direction) - drift) / offsets
        growth.append(np.linalg.norm(direction, axis=1))
    # The first steps of this power iteration show how coordinates are coupled, not how fast.
    return np.nan_to_num(np.prod(np.array(growth[2:]) ** (1 / 6), axis=0))


def mixing_rate(equation: DriftDiffusion, t: float, x: Floats) -> float:
    """Returns the rate at which the drift or the noise mixes a law with the points x."""
    units = x.std(0)
    spreading = equation.diffusion.matrices_at(t, x[:BLOCK]).mean(0) / units / units[:, None]
    correlations = np.atleast_2d(np.cov((x / units).T))
    diffusive = np.abs(np.linalg.eigvals(np.linalg.solve(correlations, spreading))).max()
    return max(diffusive, drift_rates(equation, t, x).mean(), 1 / equation.t1)


def is_reversible(equation: DriftDiffusion, t: float, x: Floats) -> bool:
    """Tells whether D^-1 b is a gradient, so that it does no work around small loops."""
    if not equation.has_bound:
        return False
    u, v = LOOP_SIZE * x.std(0) * np.random.default_rng(0).standard_normal((2, *x.shape))
    force = partial(force_at, equation, t)
    works = np.array([((force(x + a) - force(x - a)) * b).sum(1) for a, b in ((u, v), (v, u))])
    return bool(np.abs(works[0] - works[1]).mean() <= ASYMMETRY * np.abs(works).mean())


@jax.jit
def _slopes_and_drift(equation: DriftDiffusion, t: Array, x: Array) -> tuple[Any, Any]:
    def twice(point: Array) -> tuple[Array, Array]:
        return (drift := equation.net_drift(t, point[None])[0]), drift

    return jax.vmap(jax.jacfwd(twice, has_aux=True))(x)
