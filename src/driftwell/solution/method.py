"""The interface between `solve` and a numerical method."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from driftwell.core.arrays import Rng
from driftwell.core.errors import Status
from driftwell.core.files import PathLike
from driftwell.core.progress import Report
from driftwell.equations.base import Equation
from driftwell.solution.path import ProbabilityPath
from driftwell.solution.result import Result


class Settings(NamedTuple):
    """The checked arguments of `solve`. A limit that the user did not set is infinite."""

    tol: float
    max_time: float
    max_steps: float
    rng: Rng
    #: Call it with a stage's name, the share that is done, the error and the seconds left.
    report: Report
    names: tuple[str, ...]
    checkpoint: PathLike | None
    #: The solution that `improve=` or `refine` goes on from.
    earlier: Result | None


class Outcome(NamedTuple):
    """What a method reports. It gives no verdict, which is the job of `solve`.

    Attributes:
        path: the best path that was found. After a failure it may stop early, or be None.
        steps: the number of iterations that were taken.
        ended_by: the status if the path turns out not to meet `tol`.
        failure: why the method could not reach t1, as a clause, or None if it did.
        doubts: sentences on what `path.error` may have missed. Any doubt rules out "converged".
        is_stuck: whether more work was tried, and brought no gain.
    """

    path: ProbabilityPath | None
    steps: int = 0
    ended_by: Status = "stalled"
    failure: str | None = None
    doubts: tuple[str, ...] = ()
    is_stuck: bool = False


class Method(ABC):
    """A way to solve an equation, as passed to `solve`."""

    @abstractmethod
    def run(self, problem: Equation, settings: Settings) -> Outcome:
        """Solves the problem. It raises ValueError at once if the method does not apply."""
