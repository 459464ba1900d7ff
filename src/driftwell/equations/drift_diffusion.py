"""Drift, mean-field force, noise and pressure: the terms of every named equation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, precise, to_host
from driftwell.core.devices import in_blocks
from driftwell.core.parametric import is_parametric
from driftwell.distributions.domains import Domain
from driftwell.equations.base import Equation, LawOnPoints, require_finite
from driftwell.equations.diffusion import Diffusion, is_definite, multiply
from driftwell.tracing.traced import Traced, traced_coefficient

# Points whose forces are summed at a time, which bounds the memory of a mean-field term.
FORCE_BLOCK = 64
KILLING_BLOCK = 2_048
# A drift that bends by a smaller share of its size is linear, but for rounding in float32.
STRAIGHTNESS = 1e-5


class DriftDiffusion(Equation):
    """The equation with f = drift + E[interaction] - div D - (D + sum of c m p^(m-1)) score.

    The sum runs over `pressures`, pairs (c, m). With any of them, D is a scalar or a diagonal.
    """

    numbers = (*Equation.numbers, "_drift", "_interaction", "diffusion", "pressures", "killing")
    #: Pairs of a factor and a potential V whose slope is in the drift, which misses V's steps.
    potentials: tuple[tuple[float, Traced], ...] = ()

    def __init__(
        self,
        drift: Callable[..., Any],
        diffusion: Any,
        initial: Any,
        t1: float,
        interaction: Callable[..., Any] | None = None,
        domain: Domain | None = None,
        pressures: Sequence[tuple[float, float]] = (),
        breakpoints: Any = None,
        killing: Any = None,
    ) -> None:
        super().__init__(initial, t1, domain, breakpoints)
        point = (self.dim,)
        self._drift = Traced("drift", drift, t=(), x=point).expect(point)
        self._interaction = None
        if interaction is not None:
            self._interaction = Traced("interaction", interaction, t=(), x=point, y=point).expect(
                point
            )
        self.diffusion = Diffusion(diffusion, self.dim, self.domain)
        self.pressures = tuple(pressures)
        if killing is not None:
            self.killing = traced_coefficient("killing", killing, self.dim).expect(())
        self.interacts, self.is_sde = interaction is not None, not pressures
        forces = (
            term for term in (self._drift, self._interaction, self.killing) if term is not None
        )
        self.depends_on_time = self.diffusion.depends_on_time or any(
            term.reads("t") for term in forces
        )
        is_noisy = not is_parametric() and self._check_values()
        self.has_bound = is_noisy and self.is_sde and not self.interacts

    @property
    def has_pair_force(self) -> bool:
        return self._interaction is not None

    @property
    def drift_depends_on_state(self) -> bool:
        return self._drift.reads("x")

    @property
    def is_affine(self) -> bool:
        """Whether, for any values of its numbers, the SDE is one that keeps a Gaussian so."""
        has_more = self.has_pair_force or self.killing or self.diffusion.depends_on_state
        return not has_more and self._drift.is_affine

    def drift(self, t: Scalar, x: Array) -> Array:
        return jax.vmap(self._drift, (None, 0))(t, self.fold(x))

    def net_drift(self, t: Scalar, x: Array) -> Array:
        """Returns b - div D, which is the velocity where the density is flat."""
        return self.drift(t, x) - self.diffusion.divergence(t, x)

    def pair_force(self, t: Scalar, x: Array, y: Array) -> Array:
        """Returns the force on x from y. A singular force between equal points counts as zero."""
        assert self._interaction is not None
        force = self._interaction(t, self.fold(x), self.fold(y))
        return jnp.where((x == y).all() & ~jnp.isfinite(force), 0.0, force)

    def velocity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        spreading = multiply(DriftDiffusion.diffusivity(self, t, x, law), law.score)
        velocity = self.net_drift(t, x) - spreading
        if self._interaction is None:
            return velocity
        if self._interaction.is_affine:
            return velocity + _affine_mean_force(
                self._interaction, t, self.fold(x), self.fold(law.samples), law.weights
            )

        def mean_force(point: Array) -> Array:
            forces = jax.vmap(self.pair_force, (None, None, 1), 1)(t, point, law.samples.T)
            return (forces * law.weights).sum(1)

        return velocity + jax.lax.map(mean_force, x, batch_size=min(FORCE_BLOCK, len(x)))

    def diffusivity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        values = self.diffusion(t, x)
        for coefficient, m in self.pressures:
            values = values + coefficient * m * jnp.exp((m - 1) * law.log_density)[:, None]
        return values

    def terms(self, t: Scalar, x: Array, y: Array) -> list[Array]:
        return self.terms_inside(t, self.fold(x), self.fold(y) if self._interaction else y)

    def terms_inside(self, t: Scalar, x: Array, y: Array) -> list[Array]:
        """Takes points of the domain. Folding them would make each wall an event."""
        own = [self._drift(t, x), self.diffusion.inside(t, x)]
        own += [self._interaction(t, x, y)] if self._interaction else []
        return own + ([self.killing(t, x)] if self.killing else [])

    def killing_at(self, t: float, x: Floats) -> Floats:
        """Returns the killing rate at points on the host."""
        if self.killing is None:
            return np.zeros(len(x))
        rates = partial(self.killing.on_rows, np.float64(t))
        return in_blocks(rates, self.domain.fold(x), KILLING_BLOCK)

    def check_law(self, t: float, x: Floats) -> None:
        self.diffusion.require_continuous(t, self.domain.fold(x))

    def check_pairs(self, x: Floats) -> None:
        """Makes the part of `check_law` that concerns the interaction."""

    @precise()
    def terms_at_start(self) -> tuple[Floats, dict[str, Floats]]:
        """Returns points of the start, and each term's values there at the probing times."""
        times, x = self.probe_points()
        return x, to_host(_terms(self, times, x))

    def is_nonlinear(self) -> bool:
        """Tells if the drift bends between points of the start."""
        times, x = self.probe_points()
        if not np.ptp(x, axis=0).all():
            # A point start has no spread, so its own size stands in.
            x = x + (np.abs(x) + 1) * np.random.default_rng(0).standard_normal(x.shape)
        with precise():
            ends, middles = (
                np.asarray(_terms(self, times, y)["drift"]) for y in (x, (x + x[::-1]) / 2)
            )
        bends = np.abs((ends + ends[:, ::-1]) / 2 - middles).max((0, 1))
        return not (bends <= STRAIGHTNESS * np.abs(ends).max((0, 1))).all()

    def _check_values(self) -> bool:
        """Refuses NaN and indefinite diffusion, and tells whether the diffusion is definite."""
        times, (x, found) = self.probe_points()[0], self.terms_at_start()
        for name, values in found.items():
            require_finite(name, values, times, x)
        definite = [
            is_definite(values, f" at t = {t:.4g}")
            for t, values in zip(times, found["diffusion"], strict=True)
        ]
        return all(definite)


def as_sde(equation: Equation) -> DriftDiffusion | None:
    """Returns the equation if it describes the law of an SDE, and None otherwise."""
    return equation if isinstance(equation, DriftDiffusion) and equation.is_sde else None


def require_sde(equation: Equation, purpose: str) -> DriftDiffusion:
    if (sde := as_sde(equation)) is None:
        raise ValueError(f"{purpose} needs an SDE, found {type(equation).__name__}")
    return sde


def _affine_mean_force(force: Traced, t: Scalar, x: Array, y: Array, weights: Array) -> Array:
    """Sums a force that is affine in its partners y, as if they all stood at their mean."""
    on_all = jax.vmap(partial(force, t), (0, None))
    # A grid's weights may have any sum, so the first partner stands for what they lack of one.
    return on_all(x, y[0] + weights @ (y - y[0])) + (weights.sum() - 1) * on_all(x, y[0])


@jax.jit
def _terms(equation: DriftDiffusion, times: Array, x: Array) -> dict[str, Array]:
    def at(t: Scalar) -> dict[str, Array]:
        found = {"drift": equation.drift(t, x), "diffusion": equation.diffusion(t, x)}
        if equation._interaction is not None:
            found["interaction"] = jax.vmap(equation.pair_force, (None, 0, 0))(t, x, x[::-1])
        if equation.killing is not None:
            found["killing"] = jax.vmap(equation.killing, (None, 0))(t, equation.fold(x))
        return found

    return jax.vmap(at)(times)
