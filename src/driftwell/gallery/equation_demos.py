"""Solves a named equation, and sets the result beside its reference."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from driftwell.core.arrays import Floats, generator, precise
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.simulation import simulate
from driftwell.gallery.demo_result import DemoResult
from driftwell.gallery.problems import Case
from driftwell.gallery.references import Reference, kl_from_draws
from driftwell.report.snapshots import snapshots_figure
from driftwell.solution.solution import Solution
from driftwell.solution.verification import MOST_SIMULATION_STEPS, compare
from driftwell.solving.solve import solve

DRAWS = 10_000
SHOWN_TIMES = np.array([0.02, 0.15, 0.45, 1.0])


def show_equation(
    build: Callable[..., Case], dim: int | None = None, **settings: Any
) -> DemoResult:
    equation, reference = build() if dim is None else build(dim)
    solution = solve(equation, **settings)
    times, lines = SHOWN_TIMES * solution.t1, [solution.summary()]
    if reference is None:
        assert isinstance(equation, DriftDiffusion)
        with precise():
            other = simulate(equation, times, DRAWS, generator(2), MOST_SIMULATION_STEPS)
    else:
        other = np.array([[reference.sample(t, DRAWS)] for t in times])
        lines.append(f"KL from the reference: {true_error(solution, reference):.2g}")
    own = solution.sample(times, other[0, ..., 0].size, 1)
    check = compare(times, own, other, solution.names, solution.tol, generator(3))
    source = "reference" if reference else "simulation"
    lines.append(
        f"Kolmogorov-Smirnov distance from the {source}: {check.distance:.3f} "
        f"(sampling noise reaches {check.noise:.3f})"
    )
    titles = [f"t = {t:.3g}" for t in times]
    picture = snapshots_figure(titles, {source: other.reshape(own.shape), "driftwell": own})
    return DemoResult(lines, picture, {".gif": solution.animate, ".safetensors": solution.save})


def true_error(solution: Solution, reference: Reference) -> float:
    """Estimates KL(solution, reference) at the worst of the shown times."""

    def log_density(t: float, x: Floats) -> Floats:
        # A draw just past the edge of a compact support would make the figure infinite.
        values = reference.log_density(t, x)
        return np.maximum(values, np.median(values) - 20 - 2 * solution.dim)

    times = SHOWN_TIMES * solution.t1
    return max(kl_from_draws(solution, t, partial(log_density, t), DRAWS) for t in times)
