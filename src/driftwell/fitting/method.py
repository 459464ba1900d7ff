"""The interface of a way to compute a likelihood's terms, at one resolution."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from driftwell.core.arrays import Array
from driftwell.core.pytrees import Compilable
from driftwell.fitting.data.base import Rows, Terms
from driftwell.fitting.model.sde import ParametricSDE

Settings = dict[str, Array]


class Survey(NamedTuple):
    """What the pilot found at some parameters, and `Terms.trust` there if it is to be kept."""

    found: Any = None
    trust: Any = None


class Pilot(Compilable, ABC):
    """A simulation that tells a method where to work. No derivative is taken through it."""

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
