"""The porous medium equation, a model of nonlinear diffusion."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from driftwell.core import checks
from driftwell.distributions.domains import Domain
from driftwell.equations.drift_diffusion import DriftDiffusion


class PorousMedium(DriftDiffusion):
    """The equation dp/dt = Laplacian(p^m) - div(drift p) for m > 1, with a unit mass.

    The other arguments are those of `FokkerPlanck`.
    """

    def __init__(
        self,
        m: float,
        initial: Any,
        t1: float,
        drift: Callable[..., Any] | None = None,
        domain: Domain | None = None,
        *,
        breakpoints: Any = None,
    ) -> None:
        drift = (lambda t, x: jnp.zeros(x.shape)) if drift is None else drift
        pressures = [(1.0, checks.exponent("m", m))]
        super().__init__(drift, 0.0, initial, t1, None, domain, pressures, breakpoints)
