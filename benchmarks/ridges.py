"""The Langevin flow to ten Gaussians of Li, Hurault and Solomon (2023), whose ridges are sharp."""

import numpy as np

from benchmarks.harness import timed

# For each dimension, `tol` and `max_time`.
SETTINGS = {10: (0.01, 120), 60: (0.05, 600)}
PATHS, SPLIT, T1 = 20_000, 0.5, 5.0


def jobs(options):
    for dim in SETTINGS:
        for method in ("NeuralDensity", "NeuralODE"):
            yield f"mixture in {dim}-D", f"driftwell {method}", solved, dim, method


def solved(dim, method):
    import driftwell as dw
    from driftwell.gallery.problems import mixture

    settings = getattr(dw, method)(), *SETTINGS[dim]
    solution, seconds = timed(dw.solve, mixture(dim).equation, *settings, progress=False)
    return {"seconds": seconds, "error": last_error(solution), "estimate": solution.error.estimate}


def last_error(solution):
    """The KL divergence at the end, by when the law is a mixture of unit Gaussians."""
    x = np.asarray(solution.sample(T1, 4_000), float)
    gaps = solution.log_density(T1, x) - last_law(solution.dim).log_density_and_score(x)[0]
    return np.mean(np.expm1(-gaps) + gaps)


def last_law(dim):
    """A simulation gives the weights. Once the law has split, each mean relaxes at the rate 1."""
    import driftwell as dw
    from driftwell.gallery.problems import mixture_means

    means, rng = mixture_means(dim), np.random.default_rng(0)

    def shares(x):
        logs = x @ means.T - (means**2).sum(1) / 2
        terms = np.exp(logs - logs.max(1, keepdims=True))
        return terms / terms.sum(1, keepdims=True)

    def advanced(x, steps):
        for dt in steps:
            kick = np.sqrt(-np.expm1(-2 * dt)) * rng.standard_normal(x.shape)
            x = x - np.expm1(-dt) * (shares(x) @ means - x) + kick
        return x

    split = advanced(
        4 * rng.standard_normal((PATHS, dim)), np.diff(SPLIT * np.linspace(0, 1, 200) ** 2)
    )
    basins = shares(advanced(split, np.full(100, (T1 - SPLIT) / 100)))
    offsets = basins.T @ split / basins.sum(0)[:, None] - means
    return dw.GaussianMixture(basins.mean(0), means + np.exp(SPLIT - T1) * offsets, 1.0)
