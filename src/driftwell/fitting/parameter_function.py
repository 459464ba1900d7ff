"""What `log_likelihood` and `expectation` share: how they are called, and when they are built."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats, precise
from driftwell.fitting.differentiable import Differentiable
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.traced_model import Model


class ParameterFunction(ABC):
    """Takes the parameters by name, in one dict, or in the order of the model's arguments.

    It computes in float64, and gives its result in the precision of the parameters. Its first
    call fixes their names and shapes, and the values of the model's globals.
    """

    def __init__(self, model: Model, conditions: Collection[str] = ()) -> None:
        self._order = [n for n in inspect.signature(model).parameters if n not in conditions]
        self._layout: ParameterLayout | None = None

    @abstractmethod
    def _build(self, layout: ParameterLayout, probe: Floats) -> Differentiable:
        """`probe` holds numbers from which only the model's structure may be read."""

    def _settle(self, layout: ParameterLayout, function: Differentiable) -> None:
        self._layout, self._function = layout, function

    def _vector(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
        if len(args) == 1 and isinstance(args[0], Mapping):
            values = {**args[0], **kwargs}
        elif len(args) <= len(self._order):
            values = dict(zip(self._order, args, strict=False)) | kwargs
        else:
            raise ValueError(f"the model takes {self._order}, found {len(args)} values")
        layout = self._layout or ParameterLayout.of("the parameters", values)
        if self._layout is None:
            with precise(), jax.core.eval_context():
                self._settle(layout, self._build(layout, np.ones(layout.size)))
        return layout.joined(values)

    def _known_vector(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Floats:
        with precise():
            return np.asarray(self._vector(args, kwargs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Array:
        vector = self._vector(args, kwargs)
        return self._function(vector)
