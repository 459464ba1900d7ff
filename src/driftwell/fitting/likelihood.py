"""The log likelihood as a function that JAX can differentiate."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Self

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Seed, generator, precise
from driftwell.core.errors import warn_of_shortfall
from driftwell.core.threads import compiled_code_threads, serial_blas
from driftwell.fitting.data.base import Data
from driftwell.fitting.differentiable import Differentiable
from driftwell.fitting.method import Survey
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.traced_model import Model
from driftwell.fitting.objective import Objectives, data_sets
from driftwell.fitting.parameter_function import ParameterFunction
from driftwell.fitting.search.accuracy import Accuracy, accuracy_of
from driftwell.fitting.search.climb import Climb

# With no values at which to check it, this level of refinement is taken.
UNCHECKED_LEVEL = 1


class LogLikelihood(ParameterFunction):
    """The log likelihood of some data sets, as a function of a model's parameters.

    Call it with the parameters by name, in one dict, or in the order of the model's arguments. It
    computes in float64, and gives its result in the precision of the parameters.
    """

    objectives: Objectives

    def __init__(self, model: Model, data: Sequence[Data], seed: Seed = 0) -> None:
        super().__init__(model, {name for each in data for name in each.conditions})
        self._model, self._data, self._seed = model, data, seed

    @classmethod
    def at_level(cls, objectives: Objectives, level: int, near: Floats) -> Self:
        """Returns the function whose grids and guides suit the parameters `near`."""
        made = cls(objectives.model, objectives.data)
        made._settle(objectives.layout, made._total(objectives, level, near))
        return made

    def _build(self, layout: ParameterLayout, probe: Floats) -> Differentiable:
        objectives = Objectives(self._model, self._data, layout, probe, generator(self._seed))
        return self._total(objectives, UNCHECKED_LEVEL, None)

    def _total(self, objectives: Objectives, level: int, near: Floats | None) -> Differentiable:
        self.objectives, self._level, self._near = objectives, level, near
        objective = objectives[level][0]

        @cache
        def fixed() -> list[Survey] | None:
            with jax.core.eval_context():
                return None if near is None else objective.survey(near)

        def total(vector: Array) -> Any:
            survey = fixed() or objective.survey(backend_of(vector).constant(vector))
            parts = objective.terms_by_part(vector, survey)
            return sum(terms.log_likelihood.sum() for terms in parts)

        return Differentiable(total, takes_numpy=True)

    def error(self, /, *args: Any, **kwargs: Any) -> Accuracy:
        """Compares with a finer method at these parameters, which must be plain numbers.

        It returns by how many standard errors the difference would move an estimate from there,
        and the error of the log likelihood itself.
        """
        vector = self._known_vector(args, kwargs)
        anchor = vector if self._near is None else self._near
        return _measured(self.objectives, self._level, vector, anchor)


def log_likelihood(
    model: Model,
    data: Data | Sequence[Data],
    near: Mapping[str, Any] | None = None,
    seed: Seed = 0,
    *,
    tol: float | None = None,
) -> LogLikelihood:
    """Returns the log likelihood of the data, as a function of the model's parameters.

    It works under `jax.grad`, `jax.hessian`, `jax.jit` and `jax.vmap`, and so in any sampler.

    Args:
        model, data, tol: as for `fit`.
        near: likely values of the parameters, by name. The method is then refined until it meets
            `tol` there. Without them it has a fixed resolution, which `error` can check.

    Warns:
        AccuracyWarning: if no method meets `tol` at `near`.
    """
    sets, rng = data_sets(model, data), generator(seed)
    tol = None if tol is None else checks.positive("tol", tol)
    if near is None:
        return LogLikelihood(model, sets, seed)
    layout, errors = ParameterLayout.of("near", near), []
    vector = layout.flatten("near", near)
    with precise():
        objectives = Objectives(model, sets, layout, vector, rng)
    tol = objectives.tolerance(tol)
    for level in range(len(objectives)):
        errors.append(_measured(objectives, level, vector, vector).estimates)
        if errors[-1] <= tol:
            break
    else:
        warn_of_shortfall(
            f"the likelihood's error may move an estimate by {min(errors):.2g} standard errors, "
            f"against tol = {tol:g}. Check that near is close to the best fit."
        )
    return LogLikelihood.at_level(objectives, int(np.argmin(errors)), vector)


def _measured(objectives: Objectives, level: int, vector: Floats, anchor: Floats) -> Accuracy:
    free = np.full((2, len(vector)), [[-np.inf], [np.inf]])
    with precise(), serial_blas(), compiled_code_threads() as threads:
        coarse, fine = (Climb(each, free, threads) for each in objectives[level])
        for climb, own in ((coarse, anchor), (fine, vector)):
            objectives.require_possible(climb.terms(vector, own), "at these parameters")
            climb.begin(vector, anchor=own)
        return accuracy_of(coarse.here, fine.here, fine.information)
