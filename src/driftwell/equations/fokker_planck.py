"""The Fokker-Planck equation of a diffusion."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from driftwell.core import checks
from driftwell.core.arrays import Array, Scalar
from driftwell.distributions.conversion import as_distribution
from driftwell.distributions.domains import Domain
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.moving_walls import WallMotion
from driftwell.tracing.traced import Traced, traced_coefficient


class FokkerPlanck(DriftDiffusion):
    """The law of dX = drift dt + sqrt(2 diffusion) dW, read as Ito, on [0, t1].

    The drift may jump in x. On a grid so may the diffusion, at a fixed value of one coordinate.
    Any other step in it is refused when the law reaches it. An equation keeps the values that its
    functions' globals had when it was built.

    Args:
        drift: a function of a time and one point of shape (d,), written in `jax.numpy`.
        diffusion: a scalar, a (d,) diagonal, a (d, d) matrix, or a function of (t, x) that
            gives one of those. It must be positive semi-definite.
        initial: the law at time 0: one of driftwell's starts, a `Law`, or a distribution of NumPyro
            or `scipy.stats` that has no atom.
        t1: the last time.
        interaction: a function of (t, x, y), the force on x from y. Its mean over y, drawn from
            the law itself, is added to the drift.
        domain: a `Box` or `Periodic`. None is all of R^d.
        breakpoints: times at which the equation jumps. They are needed only where t passes
            through a callback or a `while_loop`: all others are found.
        killing: a number or a function of (t, x), the rate at which paths are removed. It may be
            negative. With it, or with a wall that absorbs, an interaction's mean is over the paths
            that are left.
    """

    def __init__(
        self,
        drift: Callable[..., Any],
        diffusion: Any,
        initial: Any,
        t1: float,
        interaction: Callable[..., Any] | None = None,
        domain: Domain | None = None,
        *,
        breakpoints: Any = None,
        killing: Any = None,
    ) -> None:
        super().__init__(
            drift, diffusion, initial, t1, interaction, domain, (), breakpoints, killing
        )

    @classmethod
    def from_sde(
        cls,
        drift: Callable[..., Any],
        noise: Any,
        initial: Any,
        t1: float,
        calculus: str = "ito",
        interaction: Callable[..., Any] | None = None,
        domain: Domain | None = None,
        *,
        breakpoints: Any = None,
        killing: Any = None,
    ) -> Self:
        """Builds the equation for the law of dX = drift dt + noise dW.

        Args:
            noise: a scalar, a (d,) diagonal, a (d, m) matrix, or a function of (t, x) that gives
                one of those.
            calculus: "ito" or "stratonovich".
        """
        checks.choice("calculus", calculus, ("ito", "stratonovich"))
        initial = as_distribution(initial)
        dim = initial.dim
        given = Traced("drift", drift, t=(), x=(dim,)).expect((dim,))
        sigma = traced_coefficient("noise", noise, dim)
        is_matrix = len(sigma.shape) == 2
        if sigma.shape[:1] not in ((), (dim,)) or len(sigma.shape) > 2:
            raise ValueError(
                f"noise must be a scalar or have shape ({dim},) or ({dim}, m), found {sigma.shape}"
            )

        def matrix(t: Scalar, x: Array) -> Array:
            return sigma(t, x) if is_matrix else sigma(t, x) * jnp.eye(dim)

        def diffusion(t: Scalar, x: Array) -> Array:
            value = sigma(t, x)
            return (value @ value.T if is_matrix else value**2) / 2

        def ito_drift(t: Scalar, x: Array) -> Array:
            slopes = jax.jacfwd(matrix, 1)(t, x)
            return given(t, x) + jnp.einsum("ikj,jk->i", slopes, matrix(t, x)) / 2

        converted = calculus == "stratonovich" and sigma.reads("x")
        drift = ito_drift if converted else given
        return cls(
            drift,
            diffusion,
            initial,
            t1,
            interaction,
            domain,
            breakpoints=breakpoints,
            killing=killing,
        )


def between_fixed_walls(equation: DriftDiffusion) -> DriftDiffusion:
    """Restates an equation in the coordinate in which its walls are at rest, if they move."""
    walls = equation.moving_walls
    return equation if walls is None else in_frame_of(walls, equation, walls.first_box)


def in_frame_of(walls: WallMotion, equation: DriftDiffusion, domain: Any) -> FokkerPlanck:
    """Restates an equation in the coordinate z of `walls`, where it has this domain."""

    def placed(t: Scalar, z: Array) -> Array:
        shift, scale = walls.shift_and_scale(t)
        return shift + scale * z

    def drift(t: Scalar, z: Array) -> Array:
        _, scale, shift_rate, scale_rate = walls.frame(t)
        return (equation.drift(t, placed(t, z)[None])[0] - shift_rate - scale_rate * z) / scale

    def diffusion(t: Scalar, z: Array) -> Array:
        return equation.diffusion.at_point(t, placed(t, z)) / walls.shift_and_scale(t)[1] ** 2

    def interaction(t: Scalar, z: Array, other: Array) -> Array:
        return equation.pair_force(t, placed(t, z), placed(t, other)) / walls.shift_and_scale(t)[1]

    rate = equation.killing
    return FokkerPlanck(
        drift,
        diffusion,
        equation.initial,
        equation.t1,
        interaction if equation.has_pair_force else None,
        domain,
        breakpoints=equation.breakpoints if equation.states_breakpoints else None,
        killing=rate and (lambda t, z: rate(t, placed(t, z))),
    )
