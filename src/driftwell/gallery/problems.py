"""Builds the named equations with their references. `driftwell demo` lists their docstrings."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from driftwell.core.arrays import Array, Floats, Scalar
from driftwell.distributions.base import Gaussian
from driftwell.distributions.domains import Box, Periodic
from driftwell.distributions.rough_laws import Barenblatt, PointMass
from driftwell.equations.base import Equation
from driftwell.equations.fokker_planck import FokkerPlanck
from driftwell.equations.gradient_flow import Entropy, GradientFlow, Potential
from driftwell.equations.porous_medium import PorousMedium
from driftwell.gallery.references import ClosedForm, FiniteVolumeLaw, Reference, linear_law


class Case(NamedTuple):
    """Pairs an equation with its true law. Without one, a simulation of the SDE stands in."""

    equation: Equation
    reference: Reference | None = None


def ou(dim: int = 10) -> Case:
    """An Ornstein-Uhlenbeck process relaxes at rates from 0.5 to the dimension."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
    matrix = -(axes * np.geomspace(0.5, dim, dim)) @ axes.T
    pull = -matrix @ rng.standard_normal(dim)
    return _linear(matrix, lambda t, xp: pull, 1.0, Gaussian(np.zeros(dim), 1), 2.0)


def mixture_means(dim: int) -> Floats:
    return np.random.default_rng(0).uniform(-5, 5, (10, dim))


def mixture(dim: int = 2) -> Case:
    """A Langevin flow goes from N(0, 16 I) to a mixture of ten unit Gaussians."""
    means = mixture_means(dim)

    def potential(x: Array) -> Array:
        return x @ x / 2 - jax.nn.logsumexp(means @ x - (means**2).sum(1) / 2)

    return Case(GradientFlow(Potential(potential) + Entropy(), Gaussian(np.zeros(dim), 16), 5.0))


def porous(dim: int = 2) -> Case:
    """The porous medium equation spreads Barenblatt's profile."""
    equation = PorousMedium(2, Barenblatt(2, dim, 1e-3), 0.025)
    return Case(equation, ClosedForm(lambda t: Barenblatt(2, dim, 1e-3 + t)))


def trap() -> Case:
    """A harmonic trap moves in a circle."""

    def pull(t: Scalar, xp: ModuleType) -> Array:
        return 3 * xp.array([xp.cos(np.pi * t), 3 * xp.sin(np.pi * t)])

    return _linear(-np.diag([1.0, 3.0]), pull, 0.25, Gaussian([3, 0], 0.25), 10.0)


def flock() -> Case:
    """A flock follows a figure of eight, while its members attract and repel in turn."""

    def pull(t: Scalar, xp: ModuleType) -> Array:
        return 3 * xp.array([xp.cos(t), xp.sin(2 * t) / 2])

    start = Gaussian([0, 0], 0.25)
    return _linear(-np.eye(2), pull, 0.25, start, 10.0, lambda t, xp: 2 * xp.sin(t))


def obstacles() -> Case:
    """Mass flows towards a sink, past three line segments that repel."""
    starts = np.array([[0.0, 0.6], [0.0, -0.6], [2.0, -0.5]])
    spans = np.array([[0.0, 1.6], [0.0, -1.6], [0.0, 1.0]])

    def walls(x: Array) -> Array:
        along = jnp.clip(((x - starts) * spans).sum(1) / (spans**2).sum(1), 0, 1)
        return 2 * jnp.exp(-((x - starts - along[:, None] * spans) ** 2).sum(1) / 0.25).sum()

    def drift(t: Array, x: Array) -> Array:
        return (np.array([4.0, 0.0]) - x) / 2 - jax.grad(walls)(x)

    return Case(FokkerPlanck(drift, 0.5, Gaussian([-2.5, 0], 0.25), 3.0))


def schlogl() -> Case:
    """Chemistry: Schlogl's bistable reaction follows a chemical Langevin equation."""
    volume = 60.0

    def births_and_deaths(x: Array) -> tuple[Array, Array]:
        return 3 * x**2 + 0.45, x**3 + 2.35 * x

    def drift(t: Scalar, x: Array, *_: Array) -> Array:
        births, deaths = births_and_deaths(x)
        return births - deaths

    def diffusion(t: Scalar, x: Array) -> Array:
        births, deaths = births_and_deaths(x)
        return (births + deaths) / (2 * volume)

    equation = FokkerPlanck(drift, diffusion, Gaussian(0.9, 0.01), 6.0, domain=Box(0, np.inf))
    start, pressure = stats.norm(0.9, 0.1).pdf, lambda x, p: diffusion(0, x) * p
    return Case(equation, FiniteVolumeLaw(0, 5, start, drift, pressure, 6.0, 4000))


def interest() -> Case:
    """Finance: the Cox-Ingersoll-Ross short rate evolves from today's value."""
    speed, level, volatility, today = 0.8, 0.04, 0.1, 0.01

    def law(t: float) -> Any:
        scale = volatility**2 * -np.expm1(-speed * t) / (4 * speed)
        freedom = 4 * speed * level / volatility**2
        return stats.ncx2(freedom, today * np.exp(-speed * t) / scale, scale=scale)

    drift, noise = lambda t, r: speed * (level - r), lambda t, r: volatility * jnp.sqrt(r)
    equation = FokkerPlanck.from_sde(drift, noise, PointMass(today), 5.0, domain=Box(0, np.inf))
    return Case(equation, ClosedForm(law))


def kuramoto() -> Case:
    """Collective behaviour: noisy oscillators on a circle fall into step."""
    coupling, circle = lambda t, x, y: 1.5 * jnp.sin(y - x), Periodic(-np.pi, np.pi)
    equation = FokkerPlanck(lambda t, x: 0.5, 0.3, Gaussian(0, 3.0), 4.0, coupling, circle)

    def start(x: Floats) -> Floats:
        return stats.norm(0, 3**0.5).pdf(x + 2 * np.pi * np.arange(-2, 3)[:, None]).sum(0)

    def drift(t: float, faces: Floats, p: Floats) -> Floats:
        order = p @ np.exp(1j * (faces - np.pi / len(p))) / p.sum()
        return 0.5 + 1.5 * (order * np.exp(-1j * faces)).imag

    law = FiniteVolumeLaw(-np.pi, np.pi, start, drift, lambda x, p: 0.3 * p, 4.0, periodic=True)
    return Case(equation, law)


def seepage() -> Case:
    """A Gaussian seeps through a porous medium with a drift, and has no closed form."""
    equation = PorousMedium(1.5, Gaussian(0.3, 0.25), 1.0, lambda t, x: jnp.cos(2 * x) - x)
    start, pressure = stats.norm(0.3, 0.5).pdf, lambda x, p: np.abs(p) ** 1.5
    law = FiniteVolumeLaw(-4, 4, start, lambda t, x, p: np.cos(2 * x) - x, pressure, 1.0, 800)
    return Case(equation, law)


def lorenz() -> Case:
    """Chaos: a cloud of noisy states spreads over both wings of Lorenz's attractor."""

    def drift(t: Scalar, point: Array) -> Array:
        x, y, z = point
        return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    return Case(FokkerPlanck(drift, 10.0, Gaussian([1, 1, 20], 4.0), 2.0))


def chain(dim: int = 16) -> Case:
    """Fields: a Ginzburg-Landau ring of coupled double wells loses its order."""

    def drift(t: Scalar, x: Array) -> Array:
        return x - x**3 + (jnp.roll(x, 1) - 2 * x + jnp.roll(x, -1))

    return Case(FokkerPlanck(drift, 0.5, Gaussian(np.ones(dim), 0.1), 5.0))


def swimmer() -> Case:
    """Active matter: a particle that propels itself and turns circles the rim of its trap."""

    def drift(t: Scalar, state: Array) -> Array:
        x, y, heading = state
        return jnp.array([2 * jnp.cos(heading) - x, 2 * jnp.sin(heading) - y, 0.5])

    ends = np.array([np.inf, np.inf, np.pi])
    start = Gaussian(np.zeros(3), 0.1)
    return Case(FokkerPlanck(drift, [0.1, 0.1, 0.3], start, 10.0, domain=Periodic(-ends, ends)))


def _linear(
    matrix: Floats,
    pull: Callable[[Scalar, ModuleType], Array],
    diffusion: float,
    start: Gaussian,
    t1: float,
    cohesion: Callable[[Scalar, ModuleType], Array] | None = None,
) -> Case:
    """Builds the case of `linear_law`. `pull` and `cohesion` take a time and an array module."""

    def law(t: float) -> Any:
        forcing, noise = lambda s: pull(s, np), diffusion * np.eye(start.dim)
        strength = (lambda s: cohesion(s, np)) if cohesion else lambda s: 0.0
        return linear_law(matrix, forcing, noise, start.mean, start.cov, t, strength)

    interaction = None if cohesion is None else lambda t, x, y: cohesion(t, jnp) * (y - x)
    model = FokkerPlanck(lambda t, x: matrix @ x + pull(t, jnp), diffusion, start, t1, interaction)
    return Case(model, ClosedForm(law))


CASES = (
    *(ou, mixture, porous, trap, flock, obstacles, schlogl, interest, kuramoto, seepage),
    *(lorenz, chain, swimmer),
)
