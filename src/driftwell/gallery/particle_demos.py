"""Runs the experiments of Liu et al. (2024), and two that join their field to the solver."""

from itertools import islice
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from scipy import stats
from sklearn.datasets import make_moons

from driftwell import metrics
from driftwell.core.arrays import Floats, Seed, generator
from driftwell.distributions.base import Gaussian
from driftwell.equations.gradient_flow import Divergence, Energy, GradientFlow
from driftwell.gallery.demo_result import DemoResult
from driftwell.particles.local_linear import LocalLinear
from driftwell.particles.particle_flow import ParticleFlow
from driftwell.particles.stein import SVGD, NadarayaWatson
from driftwell.report.particle_plots import draw_particles
from driftwell.report.snapshots import snapshots_figure
from driftwell.solving.solve import solve

DRAWS, WINDOW = 2_000, 0.7


def estimators(seed: Seed = 0, progress: bool = False) -> DemoResult:
    """SVGD, SVGD with AdaGrad, Nadaraya-Watson and local linear solve one problem."""
    start, target = generator(seed).standard_normal((2, 500, 1))

    def log_density(x: Floats) -> Floats:
        return -x @ x / 2

    flows = {
        "SVGD": ParticleFlow(log_density, method=SVGD(), step_size=0.1),
        "SVGD with AdaGrad": ParticleFlow(log_density, method=SVGD(), step_size=optax.adagrad(0.1)),
        "Nadaraya-Watson": ParticleFlow(log_density, method=NadarayaWatson(), step_size=0.1),
        "local linear": ParticleFlow(target, method=LocalLinear(), step_size=0.1),
    }
    figure, lines = Figure(figsize=(14, 3), layout="constrained"), []
    *panels, summary = figure.subplots(1, len(flows) + 1)
    for axes, (name, flow) in zip(panels, flows.items(), strict=True):
        paths = np.array([s.particles for s in islice(flow.states(start / 4 - 1), 51)])
        x = paths[..., 0]
        entropy = stats.differential_entropy(x, axis=1, method="ebrahimi")
        kl = -stats.norm.logpdf(x).mean(1) - entropy
        draw_particles(axes, paths[-1], paths)
        axes.set(title=name, ylim=(-3.2, 3.2))
        summary.plot(kl, label=name)
        lines.append(f"{name}: KL from the target {kl[0]:.2f} at first, {kl[-1]:.3f} at step 50")
    summary.set(xlabel="step", ylabel="KL from the target")
    summary.legend(fontsize="small")
    return DemoResult(lines, figure)


def samples(**settings: Any) -> DemoResult:
    """A density flows towards two moons that are known only by samples."""
    moons = make_moons(DRAWS, noise=0.1, random_state=0)[0]
    return _flow_through([moons], Divergence(moons), Gaussian([0.5, 0.25], 0.5), 0.6, settings)


def clouds(**settings: Any) -> DemoResult:
    """A density passes through point clouds, each of which attracts in its own time window."""
    rng = generator(0)
    angles, noise = rng.uniform(0, 2 * np.pi, DRAWS), 0.25 * rng.standard_normal((3, DRAWS, 2))
    ring = 1.3 * np.c_[np.cos(angles), np.sin(angles)]
    curves = np.array([ring * [1, 0.3], ring, np.c_[ring[:, 0], ring[:, 0] ** 2 - 0.8]])
    shapes = list(noise + curves)
    energy = Energy()
    for index, shape in enumerate(shapes):
        energy += Divergence(
            shape, weight=lambda t, index=index: jnp.floor(t / WINDOW).clip(0, 2) == index
        )
    return _flow_through(shapes, energy, Gaussian([0, 0], 0.6), 3 * WINDOW, settings)


def _flow_through(
    shapes: list[Floats], energy: Energy, start: Gaussian, t1: float, settings: dict[str, Any]
) -> DemoResult:
    settings.setdefault("tol", 0.05)
    solution = solve(GradientFlow(energy, start, t1), **settings)
    times = np.linspace(0, t1, len(shapes) + 1)
    own, lines = solution.trajectories(times, DRAWS), [solution.summary()]
    for t, before, after, shape in zip(times[1:], own, own[1:], shapes, strict=False):
        gaps = (metrics.energy_distance(x, shape) for x in (before, after))
        lines.append("t = {:g}: energy distance from the samples {:.4f} -> {:.4f}".format(t, *gaps))
    sets = {"samples": np.array([shapes[0], *shapes]), "driftwell": own}
    picture = snapshots_figure([f"t = {t:g}" for t in times], sets)
    return DemoResult(lines, picture, {".gif": solution.animate, ".safetensors": solution.save})
