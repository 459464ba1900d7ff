"""Fokker-Planck equations: driftwell, a Fourier grid, py-pde, and Diffrax with a KDE."""

from functools import partial

import numpy as np

from benchmarks.harness import timed

CELLS = {1: (200,), 2: (64, 160), 3: (32, 64)}
MODES = {1: (48,), 2: (32, 48), 3: (32, 40)}


def jobs(options):
    for dim in (1, 2, 3, 10):
        problem = f"wells in {dim}-D"
        if dim in CELLS:
            yield problem, "driftwell Grid", flow, dim, 1e-3, "Grid"
        for tol in (1e-2, 1e-3):
            yield problem, f"driftwell NeuralODE, tol {tol:g}", flow, dim, tol, "NeuralODE"
        for modes in MODES.get(dim, ()):
            yield problem, f"Fourier grid, {modes} points a side", fourier, dim, modes
        for cells in CELLS.get(dim, ()):
            yield problem, f"py-pde, {cells} cells a side", grid, dim, cells
        for paths in (10_000, 100_000):
            yield problem, f"Diffrax and KDE, {paths:,} paths", simulation_of_wells, dim, paths


def flow(dim, tol, method=None):
    import driftwell as dw
    from benchmarks.wells import T1, Wells

    method = getattr(dw, method)() if isinstance(method, str) else method
    solve, wells = partial(dw.solve, method=method, tol=tol, progress=False), Wells(dim)
    solution, seconds = timed(lambda: solve(wells.problem()))
    figures = {"seconds": seconds, "error": wells.error(partial(solution.density, T1))}
    # Other coefficients, as in a sweep over parameters.
    return figures | {"warm": timed(lambda: solve(Wells(dim, 1).problem()))[1]}


def fourier(dim, modes):
    """A hand-tuned spectral solver: its box, its points and its step are all chosen for it."""
    from benchmarks.wells import REACH, START_SD, T1, Wells

    wells, waves = Wells(dim), np.pi / REACH * np.fft.fftfreq(modes, 1 / modes)
    line = REACH * (2 * np.arange(modes) / modes - 1)
    x = np.stack(np.meshgrid(*[line] * dim, indexing="ij"), -1)
    slope = np.fft.ifft(1j * waves[:, None] * np.fft.fft(np.eye(modes), axis=0), axis=0).real
    drifts = np.moveaxis(wells.drift(0, x), -1, 0)
    drifts = drifts / np.maximum(1, np.linalg.norm(drifts, axis=0) / 35)

    def along(k, array):
        return np.moveaxis(np.tensordot(slope, array, (1, k)), 0, k)

    def rate(p):
        return sum(along(k, along(k, p) - drifts[k] * p) for k in range(dim))

    def solve():
        top = np.abs(waves).max()
        steps = int(T1 * (dim * top**2 + 35 * top) / 2.7) + 1
        p = np.exp(-(x**2).sum(-1) / (2 * START_SD**2)) / (2 * np.pi * START_SD**2) ** (dim / 2)
        for _ in range(steps):
            stage = p
            for k in (4, 3, 2, 1):
                stage = p + T1 / steps / k * rate(stage)
            p = stage
        return p

    (p, seconds), warm = timed(solve), timed(solve)[1]

    def density(y):
        phases = np.exp(1j * (y[:, :, None] + REACH) * waves)
        values = phases[:, 0] @ np.fft.fftn(p).reshape(modes, -1) / modes**dim
        for k in range(1, dim):
            values = np.einsum("nm,nmr->nr", phases[:, k], values.reshape(len(y), modes, -1))
        return values[:, 0].real

    return {"seconds": seconds, "error": wells.error(density), "warm": warm}


def grid(dim, cells):
    import pde
    from scipy.interpolate import RegularGridInterpolator

    from benchmarks.wells import REACH, START_SD, T1, Wells

    wells = Wells(dim)

    def prepared():
        box = pde.CartesianGrid([(-REACH, REACH)] * dim, cells)
        x = box.cell_coords
        # No mass reaches the corners, whose drift would force needlessly short steps.
        drift = pde.VectorField(box, np.moveaxis(wells.drift(0, x).clip(-40, 40), -1, 0))
        start = pde.ScalarField(box, np.exp(-(x**2).sum(-1) / (2 * START_SD**2)))
        equation = pde.PDE(
            {"p": "laplace(p) - divergence(b * p)"}, bc={"value": 0}, consts={"b": drift}
        )
        # Just inside Euler's limits for the diffusion, and for the drift in the corners.
        width = 2 * REACH / cells
        dt = min(0.4 * width**2 / dim, 0.5 * width / np.abs(drift.data).sum(0).max())
        return start / start.integral, pde.EulerSolver(equation).make_stepper(start, dt)

    def solve():
        stepper(state := start.copy(), 0.0, T1)
        return state

    # A warm run takes the compiled stepper again, which `PDE.solve` would build anew.
    (start, stepper), preparing = timed(prepared)
    (result, seconds), warm = timed(solve), timed(solve)[1]
    seconds += preparing
    logs = np.log(np.maximum(result.data, 1e-30))
    between = RegularGridInterpolator(result.grid.axes_coords, logs, bounds_error=False)
    return {"seconds": seconds, "error": wells.error(lambda x: np.exp(between(x))), "warm": warm}


def simulation_of_wells(dim, paths):
    from benchmarks.wells import Wells

    return simulation(Wells(dim), paths)


def simulation(system, paths):
    import diffrax
    import jax
    import lineax
    from scipy.stats import gaussian_kde

    dim, sizes = system.dim, np.resize(np.sqrt(2 * system.diffusion), paths * system.dim)

    @jax.jit
    def simulate(key):
        first, second = jax.random.split(key)
        start = system.start_sd * jax.random.normal(first, (paths * dim,))
        noise = lineax.DiagonalLinearOperator(jax.numpy.asarray(sizes))
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: system.drift(t, x.reshape(paths, dim)).ravel()),
            diffrax.ControlTerm(lambda *_: noise, diffrax.UnsafeBrownianPath(start.shape, second)),
        )
        run = diffrax.diffeqsolve(
            terms, diffrax.Heun(), 0, system.t1, system.step, start, adjoint=diffrax.ForwardMode()
        )
        return run.ys.reshape(paths, dim)

    def estimate(seed):
        return gaussian_kde(np.asarray(simulate(jax.random.key(seed))).T)

    (kde, seconds), warm = timed(estimate, 0), timed(estimate, 1)[1]
    return {"seconds": seconds, "error": system.error(lambda x: kde(x.T), 1_000), "warm": warm}
