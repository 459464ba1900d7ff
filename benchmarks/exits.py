"""Exit-time densities of a decision model with a leak and collapsing bounds, beside PyDDM."""

import numpy as np
from scipy import integrate, interpolate

from benchmarks.harness import timed

T1, TIMES = 2.0, np.linspace(0.02, 2.0, 100)
# PyDDM's steps in x and in t.
STEPS = ((5e-3, 5e-3), (2e-3, 1e-3), (1e-3, 2e-4), (5e-4, 5e-5), (2.5e-4, 2e-5))


def jobs(options):
    problem = "a leak and collapsing bounds"
    yield problem, "driftwell", ours
    for dx, dt in STEPS:
        yield problem, f"PyDDM, dx {dx:g} and dt {dt:g}", pyddm, dx, dt


def error(rates):
    """The total variation distance from a Chebyshev solver's densities, over both walls."""
    return np.abs(rates - reference()).sum() * (TIMES[1] - TIMES[0]) / 2


def reference(n=160, t0=2e-3):
    """Collocation in z = x / bound, from the exact law at t0, when no wall has been felt."""
    z = -np.cos(np.pi * np.arange(n + 1) / n)
    slope = interpolate.BarycentricInterpolator(z, np.eye(n + 1)).derivative(z)
    bend = slope @ slope

    def operator(t, _=None):
        bound = np.exp(-t / 2)
        return (bend / (2 * bound**2) - slope * (1 / bound - z / 2))[1:-1, 1:-1]

    mean, variance, bound = -np.expm1(-t0), -np.expm1(-2 * t0) / 2, np.exp(-t0 / 2)
    start = np.exp(-((z * bound - mean) ** 2) / (2 * variance)) * bound
    start = start[1:-1] / np.sqrt(2 * np.pi * variance)
    options = {"jac": operator, "rtol": 1e-10, "atol": 1e-12}
    run = integrate.solve_ivp(
        lambda t, p: operator(t) @ p, (t0, T1), start, "Radau", TIMES, **options
    )
    return (slope[[0, -1], 1:-1] @ run.y).T * [1, -1] * np.exp(TIMES)[:, None] / 2


def ours():
    import jax.numpy as jnp

    import driftwell as dw

    solve = dw.solve

    def rates(strength):
        walls = dw.Box(lambda t: -jnp.exp(-t / 2), lambda t: jnp.exp(-t / 2), "absorbing")
        model = dw.FokkerPlanck(lambda t, x: strength - x, 0.5, dw.PointMass(0.0), T1, domain=walls)
        return solve(model, progress=False).exit_rate(TIMES)[:, 0]

    found, seconds = timed(rates, 1.0)
    return {"seconds": seconds, "error": error(found), "warm": timed(rates, 1.1)[1]}


def pyddm(dx, dt):
    """Its own classes for these terms let it use its solver in C."""
    import pyddm

    def rates(strength):
        model = pyddm.Model(
            pyddm.DriftLinear(drift=strength, x=-1, t=0),
            pyddm.NoiseConstant(noise=1),
            pyddm.BoundCollapsingExponential(B=1, tau=0.5),
            dx=dx,
            dt=dt,
            T_dur=T1,
        )
        found = model.solve()
        return np.transpose(
            [np.interp(TIMES, found.t_domain, found.pdf(k)) for k in ("error", "correct")]
        )

    pyddm.set_log_level("ERROR")
    found, seconds = timed(rates, 1.0)
    return {"seconds": seconds, "error": error(found), "warm": timed(rates, 1.1)[1]}
