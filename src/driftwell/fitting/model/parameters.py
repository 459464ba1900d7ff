"""Lays named parameters, each a number or an array, out in one vector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats

MOST_PARAMETERS = 100


@dataclass(frozen=True)
class ParameterLayout:
    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, argument: str, values: Any) -> Self:
        """Takes a dict of values by name, which errors call `argument`."""
        if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
            raise ValueError(f"{argument} must be a dict of values by name, found {values!r:.80}")
        layout = cls(tuple(values), tuple(map(np.shape, values.values())))
        checks.count(f"the number of parameters in {argument}", layout.size, most=MOST_PARAMETERS)
        return layout

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def labels(self) -> list[str]:
        """A name for each entry of the vector, such as `rate` or `matrix[0, 1]`."""
        pairs = zip(self.names, self.shapes, strict=True)
        return [f"{name}{list(i) or ''}" for name, shape in pairs for i in np.ndindex(shape)]

    def flatten(self, argument: str, values: Mapping[str, Any]) -> Floats:
        """Checks known numbers, and joins them."""
        entries = (checks.real_array(f"{argument}[{name!r}]", values[name]) for name in self.names)
        return np.concatenate([entry.ravel() for entry in entries])

    def joined(self, values: Mapping[str, Any]) -> Array:
        """Joins values that may be traced."""
        shapes = {name: np.shape(value) for name, value in values.items()}
        if shapes != (wanted := dict(zip(self.names, self.shapes, strict=True))):
            raise ValueError(
                f"the parameters must have the names and shapes {wanted}, found {shapes}"
            )
        return jnp.concatenate([jnp.asarray(values[name], float).ravel() for name in self.names])

    def unflatten(self, vector: Array) -> dict[str, Any]:
        ends = np.cumsum([0, *map(math.prod, self.shapes)])
        pieces = zip(self.names, self.shapes, ends, ends[1:], strict=False)
        return {name: vector[low:high].reshape(shape) for name, shape, low, high in pieces}

    def by_name(self, vector: Floats) -> dict[str, Any]:
        """Returns a float for each number, and an array for each array."""
        return {k: v.copy() if v.ndim else float(v) for k, v in self.unflatten(vector).items()}
