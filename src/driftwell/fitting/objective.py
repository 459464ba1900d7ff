"""The log likelihood of some data sets as a function of one vector, at each level of accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng, concatenate, to_host
from driftwell.fitting.data.base import Data, Terms
from driftwell.fitting.method import Method, Survey
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.traced_model import Model, require_used
from driftwell.fitting.parts import Part, parts_of


class Objective:
    """The terms of all parts, each by one method."""

    def __init__(self, layout: ParameterLayout, pairs: Sequence[tuple[Part, Method]]) -> None:
        self._layout, self._pairs = layout, pairs

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(str(method) for _, method in self._pairs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Objective) and self._pairs == other._pairs

    def survey(self, vector: Array) -> list[Survey]:
        """Runs the pilots."""
        return [part.survey(method, vector) for part, method in self._pairs]

    def terms_by_part(self, vector: Array, survey: list[Survey]) -> list[Terms]:
        named = self._layout.unflatten(vector)
        pairs = zip(self._pairs, survey, strict=True)
        return [part.terms(method, vector, found, named) for (part, method), found in pairs]

    def terms(self, vector: Floats, survey: list[Survey]) -> Terms:
        return _joined(self.terms_by_part(vector, survey))

    def anchored(self, vector: Floats) -> tuple[Terms, list[Survey]]:
        """Returns the terms, and a survey under which they are smooth nearby."""
        parts = self.terms_by_part(vector, survey := self.survey(vector))
        pairs = zip(survey, parts, strict=True)
        return _joined(parts), [own._replace(trust=terms.trust) for own, terms in pairs]


def _joined(parts: list[Terms]) -> Terms:
    return concatenate(to_host([terms._replace(trust=None) for terms in parts]))


class Objectives:
    """For each level, an objective and a finer one that measures its error."""

    def __init__(
        self, model: Model, data: Sequence[Data], layout: ParameterLayout, probe: Floats, rng: Rng
    ) -> None:
        settings = {v for each in data for v in each.settings.values() if isinstance(v, str)}
        if missing := settings - set(layout.names):
            raise ValueError(f"the data name the parameter {missing.pop()!r}, which has no value")
        require_used(set(layout.names) - settings, model)
        self.model, self.data, self.layout = model, data, layout
        self._parts = [part for each in data for part in parts_of(model, layout, probe, each, rng)]

    def __len__(self) -> int:
        return max(len(part.pairs) for part in self._parts)

    def __getitem__(self, level: int) -> tuple[Objective, Objective]:
        pairs = [(part, part.pairs[min(level, len(part.pairs) - 1)]) for part in self._parts]
        coarse, fine = ([(part, pair[side]) for part, pair in pairs] for side in range(2))
        return Objective(self.layout, coarse), Objective(self.layout, fine)

    def tolerance(self, given: float | None) -> float:
        """Above three dimensions only paths serve, whose error halves at four times the work."""
        if given is None:
            return 0.1 if max(part.dim for part in self._parts) <= 3 else 0.2
        return given

    def describe(self, term: int) -> str:
        """Names the observation behind one of the terms."""
        ends = np.cumsum([len(part.own) for part in self._parts])
        number = int(np.searchsorted(ends, term, "right"))
        part = self._parts[number]
        return part.data.describe(part.own[term - ends[number]])

    def require_possible(self, terms: Terms, where: str) -> None:
        if len(rows := np.flatnonzero(np.isinf(terms.log_likelihood))):
            others = f", and so are {len(rows) - 1:,} more" * (len(rows) > 1)
            raise ValueError(
                f"{where}, {self.describe(int(rows[0]))} is impossible{others}. Check that the "
                "data and the start lie within the walls, that noise reaches every coordinate, "
                "and that the coefficients are finite"
            )


def data_sets(model: Any, data: Any) -> list[Data]:
    """Checks the kinds of a model and its data."""
    if not callable(model):
        raise ValueError(f"model must be a function that builds an equation, found {model!r:.80}")
    sets = list(data) if isinstance(data, list | tuple) else [data]
    if not sets or not all(isinstance(each, Data) for each in sets):
        raise ValueError(
            "data must be a dw.TimeSeries, dw.Snapshots or dw.ExitTimes, or a list of those, "
            f"found {type(data).__name__}"
        )
    return sets
