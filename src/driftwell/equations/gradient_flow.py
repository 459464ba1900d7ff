"""Wasserstein gradient flows, and the energy terms that they descend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Scalar
from driftwell.core.jumps import require_no_jump
from driftwell.distributions.conversion import as_distribution
from driftwell.distributions.domains import Domain
from driftwell.equations.base import LawOnPoints
from driftwell.equations.divergence_term import DivergenceTerm
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.particles.divergences import FDivergence
from driftwell.tracing.traced import Traced

Weighted = tuple[tuple[float, Any], ...]


@dataclass(frozen=True, repr=False)
class Energy:
    """A sum of terms. Energies add, and take a positive factor."""

    potentials: Weighted = ()
    interactions: Weighted = ()
    pressures: Weighted = ()
    divergences: Weighted = ()
    temperature: float = 0.0

    def __add__(self, other: Energy) -> Energy:
        if not isinstance(other, Energy):
            return NotImplemented
        return Energy(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __mul__(self, factor: float) -> Energy:
        factor = checks.positive("an energy's factor", factor)
        groups = self.potentials, self.interactions, self.pressures, self.divergences
        a, b, c, d = (tuple((factor * c, term) for c, term in group) for group in groups)
        return Energy(a, b, c, d, factor * self.temperature)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        functions = ("Potential", self.potentials), ("Interaction", self.interactions)
        terms = [
            *((c, f"{k}({getattr(f, '__name__', '...')})") for k, g in functions for c, f in g),
            *((c, f"InternalEnergy({m:g})") for c, m in self.pressures),
            *((c, "Divergence(...)") for c, _ in self.divergences),
            *[(1.0, f"Entropy({self.temperature:g})")] * bool(self.temperature),
        ]
        return " + ".join(f"{c:g} * " * (c != 1) + term for c, term in terms) or "Energy()"


class Potential(Energy):
    """The energy E[V(X)], for a function V of one point."""

    def __init__(self, V: Callable[..., Any]) -> None:
        super().__init__(potentials=((1.0, V),))


class Interaction(Energy):
    """The energy E[W(X - Y)] / 2, for a function W of the difference between two points."""

    def __init__(self, W: Callable[..., Any]) -> None:
        super().__init__(interactions=((1.0, W),))


class Entropy(Energy):
    """The energy c E[log p], whose gradient flow is diffusion at the rate c."""

    def __init__(self, c: float = 1.0) -> None:
        super().__init__(temperature=checks.positive("c", c))


class InternalEnergy(Energy):
    """The integral of p^m / (m - 1), for m > 1."""

    def __init__(self, m: float) -> None:
        super().__init__(pressures=((1.0, checks.exponent("m", m)),))


class Divergence(Energy):
    """An f-divergence of the law from a target that is known by its samples.

    Its velocity is the local-linear estimate, and so is smoothed over one bandwidth.

    Args:
        target_samples: shape (m, d), in at most ten dimensions.
        kind: a name or an `FDivergence`, as `velocity_field` takes it.
        bandwidth: None chooses it from the target.
        weight: a function of t that multiplies the term.
    """

    def __init__(
        self,
        target_samples: Any,
        kind: str | FDivergence = "reverse_kl",
        bandwidth: float | None = None,
        weight: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(
            divergences=((1.0, DivergenceTerm(target_samples, kind, bandwidth, weight)),)
        )


class GradientFlow(DriftDiffusion):
    """The steepest descent of an energy E in the Wasserstein metric, with velocity -grad(dE/dp).

    `energy` is a sum of terms, such as `Potential(V) + Entropy(0.5)`. The other arguments are those
    of `FokkerPlanck`. On a grid, a `Potential` may jump at a fixed value of one coordinate. Any
    other step, in it or in an `Interaction`, is refused when the law reaches it.
    """

    numbers = (*DriftDiffusion.numbers, "_divergences")

    def __init__(
        self,
        energy: Energy,
        initial: Any,
        t1: float,
        domain: Domain | None = None,
        *,
        breakpoints: Any = None,
    ) -> None:
        if not isinstance(energy, Energy):
            raise ValueError(
                f"energy must be a sum of terms such as dw.Potential, found {energy!r:.80}"
            )
        initial = as_distribution(initial)
        self.potentials = _traced("V", energy.potentials, initial.dim)
        self._interactions = _traced("W", energy.interactions, initial.dim)
        downhill, pull = _force(self.potentials), _force(self._interactions)
        self._divergences = energy.divergences
        super().__init__(
            lambda t, x: downhill(x),
            energy.temperature,
            initial,
            t1,
            # Only the even part of W counts in the energy.
            (lambda t, x, y: (pull(x - y) - pull(y - x)) / 2) if energy.interactions else None,
            domain,
            energy.pressures,
            breakpoints,
        )
        for _, term in self._divergences:
            if term.dim != self.dim:
                raise ValueError(f"target_samples must have {self.dim} columns, found {term.dim}")
            self.interacts, self.is_sde, self.has_bound = True, False, False
            self.depends_on_time |= term.depends_on_time

    def velocity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        return sum(
            (c * pull(t, x, law) for c, pull in self._divergences), super().velocity(t, x, law)
        )

    def diffusivity(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        own = super().diffusivity(t, x, law)
        return own + sum(c * pull.diffusivity(t) for c, pull in self._divergences)

    def terms(self, t: Scalar, x: Array, y: Array) -> list[Array]:
        return super().terms(t, x, y) + [pull.diffusivity(t) for _, pull in self._divergences]

    def check_law(self, t: float, x: Floats) -> None:
        x = self.domain.fold(x)
        for _, term in self.potentials:
            require_no_jump("the potential V", term.on_rows, x)
        self.check_pairs(x)

    def check_pairs(self, x: Floats) -> None:
        for _, term in self._interactions:
            require_no_jump("the interaction W", term.on_rows, x - np.roll(x, 1, 0))


def _traced(name: str, terms: Weighted, dim: int) -> Weighted:
    return tuple((c, Traced(name, function, x=(dim,)).expect(())) for c, function in terms)


def _force(terms: Weighted) -> Callable[[Array], Array]:
    return jax.grad(lambda x: -sum((c * function(x) for c, function in terms), jnp.zeros(())))
