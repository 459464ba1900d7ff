"""The interface of a way to compute a likelihood's terms, at one resolution."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax

from driftwell.core.arrays import Array
from driftwell.core.pytrees import Compilable
from driftwell.fitting.data.base import Rows, Terms
from driftwell.fitting.model.sde import ParametricSDE

Settings = dict[str, Array]


class Survey(NamedTuple):
    """What the pilot found at some parameters, and `Terms.trust` there if it is to be kept.

    `slopes` are the derivatives of `found` along a last axis, at the parameters `anchor`.
    """

    found: Any = None
    trust: Any = None
    slopes: Any = None
    anchor: Any = None

    def moved_to(self, vector: Array) -> Survey:
        if self.slopes is None:
            return self
        move = vector - self.anchor
        return Survey(jax.tree.map(lambda v, s: v + s @ move, self.found, self.slopes), self.trust)


class Pilot(Compilable, ABC):
    """A simulation that tells a method where to work. It is held fixed for nearby parameters."""

    #: Whether its findings are instead to follow the parameters, along their tangent.
    has_slopes: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, sde: ParametricSDE, rows: Rows) -> Any: ...


class Method(Compilable, ABC):
    """Computes the terms of rows that share an SDE, smoothly in its numbers."""

    pilot: Pilot | None = None
    #: Whether `terms` and the pilot also take an SDE whose numbers are NumPy's.
    runs_on_host: ClassVar[bool] = False
    #: Whether the rows of one call must share their time too.
    takes_one_time: ClassVar[bool] = False
    #: Whether one call takes many SDEs, stacked along a first axis as their rows are.
    takes_all_chunks: ClassVar[bool] = False

    @abstractmethod
    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        """`survey` is from these parameters, or from nearby ones."""

    @abstractmethod
    def __str__(self) -> str:
        """Says what the method is, in a few words for a summary."""
