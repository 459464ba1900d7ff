"""Inertial double wells that are joined by springs, whose law settles to that of Boltzmann."""

from functools import partial

import numpy as np

from benchmarks.equations import simulation
from benchmarks.harness import timed

SPRING, TEMPERATURE, SECONDS = 0.3, 0.5, 60


class Oscillators:
    """The positions come first, then the velocities. Only those are noisy."""

    t1, start_sd, step = 15.0, 0.3, 0.05

    def __init__(self, dim):
        self.dim, self.count = dim, dim // 2
        self.diffusion = np.repeat([0, TEMPERATURE], self.count)
        links = np.diff(np.eye(self.count), axis=0)
        self.stiffness = SPRING * links.T @ links - np.eye(self.count)

    def drift(self, t, state):
        import jax.numpy as jnp

        x, v = jnp.split(state, 2, axis=-1)
        return jnp.concatenate([v, -(x**3) - x @ self.stiffness - v], axis=-1)

    def error(self, density, n=4_000):
        """The total variation distance from Boltzmann's law, by resampling the positions."""

        def weight(x):
            return np.exp(-(x**4 / 4 + x @ self.stiffness * x / 2).sum(1) / TEMPERATURE)

        rng, line = np.random.default_rng(1), np.linspace(-3, 3, 41)
        grid = np.stack(np.meshgrid(*[line] * self.count), -1).reshape(-1, self.count)
        mass = weight(grid).sum() * (0.15 * np.sqrt(2 * np.pi * TEMPERATURE)) ** self.count
        x = rng.uniform(-3, 3, (10**6, self.count))
        x = rng.choice(x, n, p=weight(x) / weight(x).sum())
        v = rng.normal(0, TEMPERATURE**0.5, x.shape)
        true = weight(x) * np.exp(-(v**2).sum(1) / (2 * TEMPERATURE)) / mass
        return np.maximum(0, 1 - density(np.c_[x, v]) / true).mean()


def jobs(options):
    for dim in (4, 6):
        problem = f"oscillators in {dim}-D"
        for method in ("NeuralDensity", "NeuralODE"):
            yield problem, f"driftwell {method}", solved, dim, method
        yield problem, "Diffrax and KDE, 100,000 paths", simulation, Oscillators(dim), 100_000


def solved(dim, method):
    import driftwell as dw

    system = Oscillators(dim)
    start = dw.Gaussian(np.zeros(dim), system.start_sd**2)
    problem = dw.FokkerPlanck(system.drift, system.diffusion, start, system.t1)
    solution, seconds = timed(
        dw.solve, problem, getattr(dw, method)(), max_time=SECONDS, progress=False
    )
    error = system.error(partial(solution.density, system.t1))
    x = np.random.default_rng(0).standard_normal(
        (10**6 if method == "NeuralDensity" else 10**4, dim)
    )
    per_million = timed(solution.log_density, system.t1, x)[1] * 10**6 / len(x)
    figures = {"seconds": seconds, "error": error, "estimate": solution.error.estimate}
    return figures | {"seconds for a million log densities": per_million}
