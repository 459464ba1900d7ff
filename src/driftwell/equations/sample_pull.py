"""The local-linear field as a term of an equation: it needs only samples of the law."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats
from driftwell.core.pytrees import Compilable
from driftwell.core.quadrature import evenly_chosen
from driftwell.core.tracing import Traced
from driftwell.equations.base import Law
from driftwell.particles.divergences import FDivergence, as_divergence
from driftwell.particles.kernels import spreads
from driftwell.particles.local_linear import LocalLinear, Solver, fit_at
from driftwell.particles.selection import choose

# The law stands as 512 points, so more of the target than this would add cost and no accuracy.
MOST_SAMPLES = 1_024
# A local problem costs the square of the dimension, and its neighbourhood empties.
MOST_DIMENSIONS = 10
# Keeps the field smooth where the law has few points, at a bias of about this share.
DAMPING = 0.02


class SamplePull(Compilable):
    """weight(t) times the velocity along which the law's divergence from `target` falls."""

    numbers, structure = ("_target", "_widths", "_weight"), ("_solver",)

    def __init__(
        self,
        target: Any,
        kind: str | FDivergence,
        bandwidth: float | None,
        weight: Callable[..., Any] | None,
    ) -> None:
        rng, divergence = np.random.default_rng(0), as_divergence(kind, "kind")
        target = checks.rows("target_samples", target)
        checks.count("the number of target_samples", len(target), least=8)
        self.dim = checks.count("the dimension", target.shape[1], most=MOST_DIMENSIONS)
        self._target = evenly_chosen(target, MOST_SAMPLES, rng)
        self._solver = Solver(divergence, 1.0, DAMPING, steps=2, reach=3.0)
        self._weight = Traced("weight", weight or (lambda t: 1.0), t=()).expect(())
        self.driven = self._weight.reads("t")
        self._widths = (
            _widths(self._target, divergence, rng)
            if bandwidth is None
            else np.full(self.dim, checks.positive("bandwidth", bandwidth))
        )

    def __call__(self, t: Array, x: Array, law: Law) -> Array:
        samples = jnp.asarray(law.samples), jnp.asarray(self._target)
        fit = fit_at(x, *samples, self._widths, self._solver, law.weights)
        return self._weight(t) * fit.slope


def _widths(target: Floats, divergence: FDivergence, rng: np.random.Generator) -> Floats:
    """The scale at which the target differs from a Gaussian, or else the usual rate in n."""
    units = spreads(target)
    blur = target.mean(0) + units * rng.standard_normal(target.shape)
    usual = units * min(len(target), 512) ** (-1 / (len(units) + 6))
    return np.minimum(usual, choose(LocalLinear(), blur, target, divergence)[0])
