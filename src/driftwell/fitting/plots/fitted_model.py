"""A model with values for its parameters."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from driftwell.core.arrays import take, to_host
from driftwell.fitting.data.base import Conditions, Data, labels_of, words_among
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.traced_model import Model, taken_by, traced_groups
from driftwell.fitting.plots.panels import Indices

MOST_COORDINATES = 6


class FittedModel:
    """Call it as the user's `function`. It ignores any argument that the function does not take."""

    def __init__(
        self, function: Model, layout: ParameterLayout, parameters: Mapping[str, Any]
    ) -> None:
        self.function, self.layout, self.parameters = function, layout, parameters
        self.vector = layout.flatten("parameters", parameters)

    def __call__(self, /, **values: Any) -> Any:
        return self.function(**taken_by(self.function, values))

    def conditions(self, data: Data) -> Conditions:
        """Returns those of the data's conditions that the model takes."""
        return taken_by(self.function, data.conditions)

    def words(self, data: Data) -> Conditions:
        return words_among(self.conditions(data))

    def split_by_words(self, data: Data, rows: Indices) -> list[Indices]:
        """Returns the places in `rows` of each combination of text conditions."""
        labels = labels_of(take(self.words(data), rows).values(), len(rows))
        return [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]

    def equations(self, data: Data, rows: Indices) -> Iterator[tuple[int, ParametricSDE]]:
        """Yields each place in `rows`, in any order, with the SDE under that row's conditions."""
        given = take(self.conditions(data), rows)
        for group in traced_groups(self.function, self.layout, self.vector, given, len(rows)):
            stacked = to_host(group.model(self.vector))
            for place, number in zip(group.rows, group.equation_of_row, strict=True):
                yield int(place), take(stacked, number)


def coordinate_names(data: Data, dim: int) -> list[str]:
    """Returns a different name for each coordinate that is drawn."""
    is_named = len(set(data.names)) == dim
    names = data.names if is_named else ["x"] if dim == 1 else [f"x{k}" for k in range(dim)]
    return list(names[:MOST_COORDINATES])


def coordinates_remark(dim: int) -> str:
    return f", the first {MOST_COORDINATES} of {dim} coordinates" * (dim > MOST_COORDINATES)
