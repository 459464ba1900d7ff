"""Fits of decision models beside PyDDM's, and of a sparse series beside Euler's likelihood."""

import numpy as np
from scipy import optimize, stats

from benchmarks.harness import timed

COHERENCES, TRIALS, LATEST, LAPSE = (0.05, 0.15, 0.3), 1_000, 4.0, 0.02
# For each parameter: its true value, the start of every search, and the bounds that PyDDM needs.
PLAIN = {"gain": (6, 3, 0, 20), "bound": (0.9, 1.2, 0.3, 3), "delay": (0.3, 0.2, 0, 0.6)}
GENERAL = PLAIN | {"leak": (1, 0.5, -5, 5), "collapse": (0.4, 0.2, 0.01, 2)}
# PyDDM's searches and steps. Its solver takes four times as long at half the step.
CLOSED_FORM_SETTINGS = [("simplex", step) for step in (5e-3, 1e-3, 2.5e-4, 1e-4)]
CLOSED_FORM_SETTINGS += [("differential_evolution", 5e-3)]
SOLVER_SETTINGS = [("simplex", step) for step in (1e-2, 5e-3, 2e-3)]
SOLVER_SETTINGS += [("differential_evolution", 1e-2)]
SERIES_TRUTH, SERIES_STUDIES = np.array([1.5, 0.05, 0.25]), 20


def jobs(options):
    for problem, table in (("a plain decision", PLAIN), ("a leak and collapsing bounds", GENERAL)):
        trials = simulated_trials(table)
        yield problem, "driftwell", ours, table, trials
        for search, step in CLOSED_FORM_SETTINGS if table is PLAIN else SOLVER_SETTINGS:
            yield (
                problem,
                f"PyDDM, {search} with steps of {step:g}",
                pyddm,
                table,
                trials,
                search,
                step,
            )
    for method in ("driftwell", "Euler"):
        yield "a sparse square-root process", method, series_bias, method


def decision(gain, bound, coherence, leak=None, collapse=None):
    import jax.numpy as jnp

    import driftwell as dw

    sides = (-bound, bound)
    if collapse is not None:
        sides = [lambda t, side=side: side * jnp.exp(-collapse * t) for side in sides]
    walls = dw.Box(*sides, "absorbing")

    def drift(t, x):
        return gain * coherence if leak is None else gain * coherence - leak * x

    return dw.FokkerPlanck(drift, 0.5, dw.PointMass(0.0), LATEST, domain=walls)


def densities(coherence, times, delay, **parameters):
    """Returns each wall's density with lapses, from `dw.solve`, whose solver is another one."""
    import driftwell as dw

    solution = dw.solve(decision(coherence=coherence, **parameters), tol=1e-6, progress=False)
    rates = solution.exit_rate(np.clip(times - delay, solution.t0, LATEST))[:, 0].clip(0)
    return (1 - LAPSE) * rates + LAPSE / 2 / LATEST


def simulated_trials(table):
    """Returns each trial's time, wall and coherence. One lapse ends at the latest time."""
    rng, grid, parts = np.random.default_rng(0), np.linspace(0, LATEST, 4_001)[1:], []
    for coherence in COHERENCES:
        rates = densities(
            coherence, grid, **{name: row[0] for name, row in table.items()}
        ).T.ravel()
        wall, cell = np.divmod(rng.choice(len(rates), TRIALS, p=rates / rates.sum()), len(grid))
        parts.append(
            [grid[cell] - rng.uniform(-5e-4, 5e-4, TRIALS), wall, np.full(TRIALS, coherence)]
        )
    trials = np.hstack(parts)
    trials[0] = trials[0].clip(max=LATEST - 0.01)
    trials[0, 0] = LATEST - 0.01
    return trials


def log_likelihood(trials, parameters):
    total = 0.0
    for coherence in COHERENCES:
        times, wall, _ = trials[:, trials[2] == coherence]
        total += np.log(
            densities(coherence, times, **parameters)[np.arange(len(wall)), wall.astype(int)]
        ).sum()
    return total


def ours(table, trials):
    import driftwell as dw

    data = dw.ExitTimes(
        *trials[:2], conditions={"coherence": trials[2]}, delay="delay", lapse=LAPSE
    )
    start, bounds = (
        {k: row[1] for k, row in table.items()},
        {k: row[2:] for k, row in table.items()},
    )
    (fit, seconds), (_, warm) = (
        timed(dw.fit, decision, start, data, bounds, progress=False) for _ in range(2)
    )
    return {"seconds": seconds, "warm": warm, **scored(trials, table, fit.parameters)}


def scored(trials, table, parameters):
    truth = {name: row[0] for name, row in table.items()}
    return {"gain_over_truth": log_likelihood(trials, parameters) - log_likelihood(trials, truth)}


def pyddm(table, trials, search, step):
    """With these classes it has a closed form for the plain model, and otherwise a solver in C."""
    import pyddm

    class Drift(pyddm.Drift):
        name, required_parameters, required_conditions = "drift", ["gain", "leak"], ["coherence"]

        def get_drift(self, x, conditions, **_):
            return self.gain * conditions["coherence"] - self.leak * x

    class PlainDrift(pyddm.Drift):
        name, required_parameters, required_conditions = "drift", ["gain"], ["coherence"]

        def get_drift(self, conditions, **_):
            return self.gain * conditions["coherence"]

    free = {
        k: pyddm.Fittable(minval=low, maxval=high, default=at)
        for k, (_, at, low, high) in table.items()
    }
    drift, bound = PlainDrift(gain=free["gain"]), pyddm.BoundConstant(B=free["bound"])
    if "leak" in free:
        drift = Drift(gain=free["gain"], leak=free["leak"])
        bound = pyddm.BoundCollapsingExponential(B=free["bound"], tau=free["collapse"])
    overlays = [
        pyddm.OverlayNonDecision(nondectime=free["delay"]),
        pyddm.OverlayUniformMixture(umixturecoef=LAPSE),
    ]
    overlay = pyddm.OverlayChain(overlays=overlays)
    model = pyddm.Model(
        drift, pyddm.NoiseConstant(noise=1), bound, overlay=overlay, dx=step, dt=step, T_dur=LATEST
    )
    sample = pyddm.Sample.from_numpy_array(trials.T, ["coherence"])
    pyddm.set_log_level("ERROR")
    np.random.seed(0)  # noqa: NPY002
    seconds = timed(model.fit, sample, fitting_method=search, verbose=False)[1]
    found = dict(
        zip(
            model.get_model_parameter_names(), map(float, model.get_model_parameters()), strict=True
        )
    )
    names = {"B": "bound", "tau": "collapse", "nondectime": "delay"}
    return {
        "seconds": seconds,
        **scored(trials, table, {names.get(k, k): v for k, v in found.items()}),
    }


def series_bias(method):
    """Returns each estimate's mean error, in percent, over studies of 2,000 steps of 0.25 to 1."""
    import jax.numpy as jnp

    import driftwell as dw

    def model(speed, level, vol):
        drift, noise = (lambda t, x: speed * (level - x)), (lambda t, x: vol * jnp.sqrt(x))
        return dw.FokkerPlanck.from_sde(
            drift, noise, dw.PointMass(1.0), 1.0, domain=dw.Box(0, np.inf)
        )

    def estimates(x, gaps):
        def euler(logs):
            speed, level, vol = np.exp(logs)
            law = stats.norm(x[:-1] + speed * (level - x[:-1]) * gaps, vol * np.sqrt(x[:-1] * gaps))
            return -law.logpdf(x[1:]).sum()

        if method == "Euler":
            return np.exp(optimize.minimize(euler, np.log(list(start.values()))).x)
        data, bounds = dw.TimeSeries(np.r_[0, np.cumsum(gaps)], x), dict.fromkeys(start, (0, None))
        return list(dw.fit(model, start, data, bounds, progress=False).parameters.values())

    rng, start, runs = np.random.default_rng(0), {"speed": 0.5, "level": 0.1, "vol": 0.15}, []
    speed, level, vol = SERIES_TRUTH
    for _ in range(SERIES_STUDIES):
        gaps, x = rng.choice([0.25, 0.5, 1.0], 2_000), [level]
        for kept in np.exp(-speed * gaps):
            scale = vol**2 * (1 - kept) / 4 / speed
            x.append(
                scale * rng.noncentral_chisquare(4 * speed * level / vol**2, x[-1] * kept / scale)
            )
        runs.append(timed(estimates, np.array(x), gaps))
    errors = 100 * (np.array([found for found, _ in runs]) / SERIES_TRUTH - 1)
    figures = {f"{name}_bias": mean for name, mean in zip(start, errors.mean(0), strict=True)}
    figures |= {f"{name}_spread": sd for name, sd in zip(start, errors.std(0, ddof=1), strict=True)}
    return {"seconds": runs[0][1], "warm": np.median([seconds for _, seconds in runs]), **figures}
