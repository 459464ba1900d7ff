"""`fit` finds the parameters under which some data are most likely."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from driftwell.core import checks
from driftwell.core.arrays import Seed, generator, precise
from driftwell.core.errors import Status, warn_of_shortfall
from driftwell.core.interrupts import interruptible
from driftwell.core.progress import progress_bar
from driftwell.core.threads import compiled_code_threads, serial_blas
from driftwell.fitting.arguments import read_bounds, require_sound_model, within_settings
from driftwell.fitting.data.base import Data
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.traced_model import Model
from driftwell.fitting.objective import Objectives, data_sets
from driftwell.fitting.result import Fit
from driftwell.fitting.search.estimation import Estimation, OutOfTime
from driftwell.fitting.search.profiles import flat_parameters
from driftwell.fitting.verdict import judged


def fit(
    model: Model,
    start: Mapping[str, Any],
    data: Data | Sequence[Data],
    bounds: Mapping[str, Any] | None = None,
    seed: Seed = 0,
    progress: bool = True,
    *,
    tol: float | None = None,
    max_time: float | None = None,
) -> Fit:
    """Returns the maximum-likelihood estimates of a model's parameters, with standard errors.

    Args:
        model: a function that takes the parameters and the data's conditions by name, and builds
            an SDE's equation. JAX traces it, so it is written in `jax.numpy`. Its t1 is not used.
        start: a first value for each parameter, by name. A value is a number or an array.
        data: a `TimeSeries`, `Snapshots` or `ExitTimes`, or a list of independent ones.
        bounds: a pair (low, high) for any parameter, by name. Either may be None or infinite.
        tol: how far the numerical error may move an estimate, in standard errors. None is 0.1,
            or 0.2 above three dimensions.
        max_time: seconds after which the best estimates so far are returned.

    Warns:
        AccuracyWarning: if the status is not "converged", or an observation is nearly impossible.
    """
    begun, sets, layout = (
        time.perf_counter(),
        data_sets(model, data),
        ParameterLayout.of("start", start),
    )
    tol = None if tol is None else checks.positive("tol", tol)
    deadline = begun + checks.seconds("max_time", max_time)
    first = layout.flatten("start", start)
    first, limits = within_settings(layout, first, read_bounds(layout, first, bounds), sets)
    ended_by: Status = "stalled"
    with (
        precise(),
        serial_blas(),
        compiled_code_threads() as threads,
        progress_bar(progress) as report,
    ):
        objectives = Objectives(model, sets, layout, first, generator(seed))
        tol = objectives.tolerance(tol)
        require_sound_model(model, layout, first, sets)
        estimation, is_flat = Estimation(objectives, limits, deadline, threads, report), None
        try:
            with interruptible():
                estimation.run(first, tol)
                if estimation.best:
                    is_flat = flat_parameters(estimation.best.climb)
        except OutOfTime:
            ended_by = "time_limit"
        except KeyboardInterrupt:
            if not estimation.best:
                raise
            ended_by = "interrupted"
    assert estimation.best
    result = judged(
        objectives, estimation.best, is_flat, ended_by, tol, time.perf_counter() - begun
    )
    if result.remarks:
        warn_of_shortfall(f"status {result.status!r}. {' '.join(result.remarks)}")
    return result
