"""Checks the bounds and the model that `fit` is given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.equations.base import Equation
from driftwell.fitting.data.base import Data
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.traced_model import Model, taken_by
from driftwell.tracing.traced import explained


def read_bounds(layout: ParameterLayout, start: Floats, bounds: Any) -> Floats:
    """Returns the bounds with shape (2, p)."""
    limits = np.full((2, layout.size), [[-np.inf], [np.inf]])
    if not isinstance(bounds, Mapping | None):
        raise ValueError(f"bounds must be a dict of (low, high) by name, found {bounds!r:.80}")
    places = layout.unflatten(np.arange(layout.size))
    for name, pair in (bounds or {}).items():
        if name not in places:
            raise ValueError(f"bounds names {name!r}, which is not among {list(places)}")
        if not (hasattr(pair, "__len__") and len(pair) == 2):
            raise ValueError(f"bounds[{name!r}] must be a pair (low, high), found {pair!r:.80}")
        for side, bound in zip(limits, pair, strict=True):
            if bound is not None:
                side[places[name]] = checks.real_array(f"bounds[{name!r}]", bound, infinite=True)
    for label, value, low, high in zip(layout.labels, start, *limits, strict=True):
        if not low < high:
            raise ValueError(f"the bounds of {label} must rise, found ({low:g}, {high:g})")
        if not low <= value <= high:
            raise ValueError(
                f"the start of {label} must lie in [{low:g}, {high:g}], found {value:g}"
            )
    return limits


def within_settings(
    layout: ParameterLayout, start: Floats, bounds: Floats, sets: Sequence[Data]
) -> tuple[Floats, Floats]:
    """Narrows the bounds and the start to what the data allow of their own parameters."""
    places, bounds, start = layout.unflatten(np.arange(layout.size)), bounds.copy(), start.copy()
    for data in sets:
        for name, most in data.largest_settings().items():
            if name not in places or places[name].ndim:
                raise ValueError(f"start must hold one number for {name!r}, which the data name")
            j = places[name]
            bounds[:, j] = max(bounds[0, j], 0), min(bounds[1, j], most)
            if not bounds[0, j] < bounds[1, j]:
                raise ValueError(f"the bounds of {name} must overlap [0, {most:g}] for these data")
            if not bounds[0, j] <= start[j] < most:
                start[j] = bounds[:, j].mean()
    return start, bounds


def built(model: Model, parameters: Mapping[str, Any], data: Data, row: int) -> Equation:
    """Returns the ordinary equation under the conditions of one row."""
    conditions = {name: values[row].item() for name, values in data.conditions.items()}
    return model(**taken_by(model, {**parameters, **conditions}))


def require_sound_model(
    model: Model, layout: ParameterLayout, vector: Floats, sets: Sequence[Data]
) -> None:
    """Lets the equation check its values, at the least and the greatest of each condition."""
    for data in sets:
        conditions = taken_by(model, data.conditions).values()
        rows = {int(find(values)) for values in conditions for find in (np.argmin, np.argmax)}
        for row in rows or {0}:
            with explained("the model", " at the starting values"):
                built(model, layout.by_name(vector), data, row)
