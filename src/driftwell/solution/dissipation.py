"""The rate at which a law produces entropy, from the part of its velocity that is irreversible."""

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.core.devices import in_blocks
from driftwell.equations import diffusion
from driftwell.equations.base import LawOnPoints
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.solution.averages import Estimate, Integrand
from driftwell.solution.path import ProbabilityPath

BLOCK = 512
# A smaller share of the drift is rounding in float32.
ROUNDING = 1e-4


def production_rate(
    path: ProbabilityPath, equation: DriftDiffusion, t: float, signs: Floats, rng: Rng
) -> Integrand:
    """Returns u^T D^+ u, where u is the velocity less the drift's reversible part.

    `signs` is -1 for each coordinate that reversing time reverses, and 1 for the others.
    """
    partners, shares = np.empty((0, path.dim)), np.empty(0)
    if equation.interacts:
        ((partners, shares),) = path.quadrature(np.array([t]), BLOCK, rng)

    def asked(x: Floats, score: Floats, partners: Floats) -> Floats:
        """Evaluates the equation's velocity."""
        given = equation, np.float64(t), partners, shares
        return in_blocks(lambda block: _velocity(*given, *block), (x, score), BLOCK)

    def rate(x: Floats) -> Floats:
        # At the start the score is known, and the velocity is only fitted.
        velocity = asked(x, path.score(t, x), partners) if t == path.t0 else path.velocity(t, x)
        values, pull = equation.diffusion.values_at(t, x), None
        if (signs < 0).any():
            drift, mirrored = (
                asked(x, 0 * x, partners),
                signs * asked(signs * x, 0 * x, signs * partners),
            )
            velocity, pull = velocity - (drift - mirrored) / 2, ((drift + mirrored) / 2, drift)
        inverse = diffusion.pseudo_inverse(values)
        if not (diffusion.is_definite(values) or (pull and _is_in_range(values, inverse, *pull))):
            raise ValueError(
                "entropy_production needs a positive definite diffusion, or else noise wherever "
                "the drift is irreversible: name the coordinates that are velocities in odd="
            )
        return np.asarray((velocity * diffusion.multiply(inverse, velocity)).sum(1))

    return rate


def with_velocity_error(found: Estimate, path: ProbabilityPath, t: float) -> Estimate:
    """Widens the error bar by what the velocity's own error can add."""
    miss = path.velocity_error(t)
    return Estimate(found.value, found.error + miss + 2 * np.sqrt(miss * found.value))


def _is_in_range(values: Array, inverse: Array, pull: Floats, drift: Floats) -> bool:
    outside = pull - diffusion.multiply(values, diffusion.multiply(inverse, pull))
    return bool((np.abs(outside) <= ROUNDING * np.abs(drift).max(0)).all())


@jax.jit
def _velocity(
    equation: DriftDiffusion, t: Array, partners: Array, shares: Array, x: Array, score: Array
) -> Array:
    return equation.velocity(t, x, LawOnPoints(0 * x[:, 0], score, partners, shares))
