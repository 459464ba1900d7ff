"""The sets of points that follow a flow through its windows while it is being fitted."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng, stack, take
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.frame import PathPoints
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK, MODERATE, Accuracy, carry_components
from driftwell.matching.paths.residual import LawSamples
from driftwell.matching.paths.window import Window


class WeightedPoints(NamedTuple):
    """Points in x that stand for a mixture. Leading axes run over k components, then n points."""

    points: PathPoints
    weights: Floats  # (k, n): importance weights, with a mean of about one
    component_weights: Floats  # (k,)

    @classmethod
    def tail_weighted(cls, start: Start, rng: Rng, n: int) -> Self:
        """Returns n points that reach far into the tails, by importance sampling."""
        return cls._at(start, [law.wide_quadrature(rng, n) for law in start.components])

    @classmethod
    def quasi_random(cls, start: Start, rng: Rng) -> Self:
        """Returns one block of evenly spread points with equal weights."""
        draws = [(law.quadrature(rng, BLOCK), np.ones(BLOCK)) for law in start.components]
        return cls._at(start, draws)

    @classmethod
    def _at(cls, start: Start, draws: list[tuple[Floats, Floats]]) -> Self:
        pairs = zip(start.components, draws, strict=True)
        laws = [(PathPoints(x, *law.log_density_and_score(x)), w) for law, (x, w) in pairs]
        return cls(*stack(laws), start.weights)

    @property
    def x(self) -> Floats:
        return np.asarray(self.points.position)

    def chosen(self, rows: slice | Array) -> Self:
        """Keeps some of each component's points. An array of rows has shape (k, m)."""
        first = slice(None) if isinstance(rows, slice) else np.arange(len(rows))[:, None]
        points, weights = take((self.points, self.weights), (first, rows))
        return self._replace(points=points, weights=weights)

    def entering(self, window: Window) -> PathPoints:
        """Returns the points in the coordinates z of the window's start."""
        return window.map_at(0.0).to_z(self.points)

    def through(self, window: Window, accuracy: Accuracy = MODERATE) -> Self:
        moved = carry_components(window, self.entering(window), 0.0, 1.0, accuracy)[0]
        return self._replace(points=window.map_at(1.0).to_x(moved))

    def wrapped(self, flow: Flow, t: float) -> Self:
        """Gives points of an unrolled flow the density and score of its law on the circles."""
        laws = [flow.component_law(k, t, x, True, MODERATE) for k, x in enumerate(self.x)]
        return self._replace(points=stack(laws))


class MeanField(NamedTuple):
    """The quasi-random points that an interaction averages over, or None if there is none."""

    points: WeightedPoints | None

    @classmethod
    def of(cls, equation: Equation, points: WeightedPoints) -> Self:
        return cls(points if equation.interacts else None)

    def samples(self, window: Window, local_times: Iterable[float]) -> list[LawSamples]:
        """Carries the points from the window's start to each of these times."""
        if self.points is None:
            return [LawSamples() for _ in local_times]
        z, weights = self.points.entering(window), self.points.component_weights
        moved = ((s, carry_components(window, z, 0.0, s)[0].position) for s in local_times)
        return [LawSamples.of(window.map_at(s)(y), weights) for s, y in moved]

    def through(self, window: Window) -> Self:
        return type(self)(self.points and self.points.through(window))
