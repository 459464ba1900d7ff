"""The published presets: the pace of their own settings, and their error on a cut budget.

DRIFTWELL_PRESET=small also runs all of their steps on the cut batches, which takes an hour, and
DRIFTWELL_PRESET=full runs them as published, which takes a day without an accelerator.
"""

import os
from functools import partial

from benchmarks.harness import timed

FULL_STEPS = 10_000
CUT = {"steps": 600, "paths": 128, "times": 5}
LONG = {"small": CUT | {"steps": FULL_STEPS}, "full": {}}


def jobs(options):
    for dim in (2, 10):
        problem = f"wells in {dim}-D"
        yield problem, "driftwell", default, dim
        yield problem, "published ODE, pace", pace, dim
        yield problem, "published ODE, cut", preset, dim, "NeuralODE", CUT
        if size := os.environ.get("DRIFTWELL_PRESET"):
            yield problem, f"published ODE, {size}", preset, dim, "NeuralODE", LONG[size]
    yield "wells in 2-D", "published couplings, cut", preset, 2, "CouplingFlow", CUT


def _solved(dim, method, tol=10.0):
    import driftwell as dw
    from benchmarks.wells import Wells

    try:
        return dw.solve(Wells(dim).problem(), method, tol, progress=False)
    except dw.SolveError as error:
        return error.partial


def _scored(dim, method, tol=10.0):
    from benchmarks.wells import T1, Wells

    solution, seconds = timed(_solved, dim, method, tol)
    return {"seconds": seconds, "error": Wells(dim).error(partial(solution.density, T1))}


def default(dim):
    import driftwell as dw

    return _scored(dim, dw.NeuralODE(), 1e-2)


def preset(dim, name, settings):
    import driftwell as dw

    return _scored(dim, getattr(dw, name).published(**settings))


def pace(dim):
    """From the training loop's own clock, over the first steps."""
    import driftwell as dw
    from driftwell.matching.training.budget import Budget

    class Enough(Exception):
        pass

    def record(budget, steps, begins_window):
        moments.append(budget.elapsed)
        if len(moments) == 8:
            raise Enough

    moments, Budget.record = [], record
    try:
        _solved(dim, dw.NeuralODE.published())
    except Enough:
        step = (moments[-1] - moments[2]) / (len(moments) - 3)
    return {"step_seconds": step, "projected_seconds": FULL_STEPS * step}
