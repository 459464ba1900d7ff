"""Shows steady laws and first passages, each beside a figure that is known in another way."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import integrate

from driftwell.core.arrays import Array, Scalar
from driftwell.distributions.domains import Box
from driftwell.distributions.rough_laws import PointMass
from driftwell.equations.fokker_planck import FokkerPlanck
from driftwell.gallery.demo_result import DemoResult
from driftwell.report.currents import current_figure
from driftwell.report.exits import exits_figure
from driftwell.solving.passage import first_passage, relaxation_rates
from driftwell.solving.solve import solve
from driftwell.solving.stationary import stationary


def escape(**settings: Any) -> DemoResult:
    """Chemistry: Kramers's escape over a barrier of twelve times the temperature."""
    heat, walls = 1 / 48, Box(-np.inf, 1.0, "absorbing")
    problem = FokkerPlanck(lambda t, x: x - x**3, heat, PointMass(-1.0), 5e6, domain=walls)
    passage, (rate,) = first_passage(problem), relaxation_rates(problem, 1)

    def integrand(z: float, y: float) -> float:
        return np.exp(((y**2 - 1) ** 2 - (z**2 - 1) ** 2) / (4 * heat)) / heat

    exact = integrate.dblquad(integrand, -1, 1, -2, lambda y: y, epsrel=1e-10)[0]
    lines = [
        passage.summary(),
        f"one over the slowest rate: {1 / rate:.7g}",
        f"the exact mean time, by quadrature: {exact:.7g}",
        f"Kramers's formula: {np.sqrt(2) * np.pi * np.exp(0.25 / heat):.7g}",
    ]
    picture = exits_figure(solve(problem, **settings), shown=False)
    return DemoResult(lines, picture, {".safetensors": passage.save})


def decision_model() -> FokkerPlanck:
    """Evidence leaks away while it is gathered, and the bounds on it collapse."""
    walls = Box(lambda t: -jnp.exp(-t / 2), lambda t: jnp.exp(-t / 2), "absorbing")
    return FokkerPlanck(lambda t, x: 1 - x, 0.5, PointMass(0.0), 2.0, domain=walls)


def decision(**settings: Any) -> DemoResult:
    """Psychology: response times when evidence leaks and the bounds collapse."""
    solution = solve(decision_model(), names=["evidence"], **settings)
    wrong, right = solution.exited(solution.t1)[0]
    lines = [solution.summary(), f"right: {right:.6f}, wrong: {wrong:.6f}"]
    lines.append(f"a simulation agrees: {solution.verify(20_000).agrees}")
    return DemoResult(lines, exits_figure(solution, shown=False), {".safetensors": solution.save})


def oscillator(**settings: Any) -> DemoResult:
    """Out of equilibrium: the steady law of a noisy limit cycle, with its current."""
    speed, heat = 2.0, 0.05

    def drift(t: Scalar, x: Array) -> Array:
        return (1 - x @ x) * x + speed * jnp.array([-x[1], x[0]])

    problem = FokkerPlanck(drift, heat, PointMass([1.0, 0.0]), 1.0)
    law, squares = stationary(problem, **settings), np.linspace(0, 4, 40_001)
    weights = np.exp(-((squares - 1) ** 2) / (4 * heat))
    exact = speed**2 / heat * np.trapezoid(squares * weights) / np.trapezoid(weights)
    rates = ", ".join(f"{rate:.4g}" for rate in relaxation_rates(problem))
    lines = [
        law.summary(),
        f"entropy production: {law.entropy_production():.7g}, and exactly {exact:.7g}",
        f"slowest rates: {rates}",
    ]
    return DemoResult(lines, current_figure(law, None, shown=False), {".safetensors": law.save})
