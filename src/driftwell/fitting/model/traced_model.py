"""Traces a user's model once, into a compiled function from parameters to its equations."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats, take, to_host
from driftwell.core.parametric import parametric
from driftwell.fitting.data.base import Conditions
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.start_reader import read_start
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.traced import explained

Model = Callable[..., Any]


class TracedModel:
    """Gives the model's SDE for each entry of the numeric `conditions`, stacked along a first axis.

    `words` are further arguments, which reach the model as they are. `example` is the SDE at the
    parameters `probe`, for the first entry.
    """

    def __init__(
        self,
        model: Model,
        layout: ParameterLayout,
        probe: Floats,
        conditions: Conditions,
        words: Mapping[str, Any],
    ) -> None:
        def build(vector: Array, numbers: Conditions) -> ParametricSDE:
            arguments = taken_by(model, layout.unflatten(vector) | numbers | dict(words))
            with parametric(read_start), afresh():
                return ParametricSDE(model(**arguments))

        def stacked(vector: Array, numbers: Conditions) -> ParametricSDE:
            return jax.vmap(partial(build, vector), axis_size=count)(numbers)

        count = max(map(len, conditions.values()), default=1)
        # Equations explain their own faults, and this explains those of the model's own code.
        with explained("the model"):
            self._compiled = jax.jit(stacked)
            self._compiled.trace(probe, conditions)
        self._conditions = conditions
        first = take(to_host(self._compiled(probe, conditions)), 0)
        self.example = first.with_open_sides(first.walls.bounds)

    def __call__(self, vector: Array, conditions: Conditions | None = None) -> ParametricSDE:
        found = self._compiled(vector, self._conditions if conditions is None else conditions)
        return found.with_open_sides(np.asarray(self.example.walls.bounds))


def taken_by(model: Model, arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns those of the arguments that the model's signature names."""
    known = inspect.signature(model).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in known.values())
    return {name: value for name, value in arguments.items() if takes_all or name in known}


def require_used(names: Iterable[str], *functions: Callable[..., Any]) -> None:
    """Refuses a parameter that none of the functions takes."""
    given = dict.fromkeys(names)
    if unused := set(given).difference(*(taken_by(function, given) for function in functions)):
        raise ValueError(f"the model takes no argument {min(unused)!r}")
