"""Traces a user's model once, into a compiled function from parameters to its equations."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, take, to_host
from driftwell.core.parametric import parametric
from driftwell.fitting.data.base import Conditions, labels_of, words_among
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.start_reader import read_start
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.traced import explained

Model = Callable[..., Any]
# The model is traced once for each.
MOST_WORD_COMBINATIONS = 200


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
        every = to_host(self._compiled(probe, conditions))
        if np.ptp(1 * np.isinf(every.walls.bounds), axis=0).any():
            raise ValueError(
                "a wall must be infinite under all numeric conditions or under none. Give the "
                "condition that removes it as text, or as True and False"
            )
        first = take(every, 0)
        self.example = first.with_open_sides(first.walls.bounds)

    def __call__(self, vector: Array) -> ParametricSDE:
        found = self._compiled(vector, self._conditions)
        return found.with_open_sides(np.asarray(self.example.walls.bounds))


class Group(NamedTuple):
    """The `rows` that share their text conditions, and the place of each one's SDE in `model`."""

    model: TracedModel
    rows: NDArray[np.intp]
    equation_of_row: NDArray[np.intp]


def traced_groups(
    model: Model, layout: ParameterLayout, probe: Floats, conditions: Conditions, count: int
) -> Iterator[Group]:
    """Traces the model once for each combination of text conditions, among so many rows."""
    words = words_among(conditions)
    numbers = {name: values for name, values in conditions.items() if name not in words}
    by_words = labels_of(words.values(), count)
    combinations = checks.count(
        "the combinations of text conditions", by_words.max() + 1, most=MOST_WORD_COMBINATIONS
    )
    for own in (np.flatnonzero(by_words == label) for label in range(combinations)):
        equation_of_row = labels_of([values[own] for values in numbers.values()], len(own))
        firsts = own[np.unique(equation_of_row, return_index=True)[1]]
        own_words = {name: values[own[0]].item() for name, values in words.items()}
        traced = TracedModel(model, layout, probe, take(numbers, firsts), own_words)
        yield Group(traced, own, equation_of_row)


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
