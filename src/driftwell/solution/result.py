"""The data that a `Solution` and a `Law` hold, and that a file stores."""

from dataclasses import dataclass

from driftwell.core.errors import Status
from driftwell.equations.base import Equation
from driftwell.solution.path import ProbabilityPath
from driftwell.solution.signature import EquationSignature


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A probability path, with the facts of the run that computed it."""

    path: ProbabilityPath
    status: Status
    tol: float
    steps: int
    seconds: float
    names: tuple[str, ...]
    #: The equation, or None for a result that was loaded without it.
    problem: Equation | None = None
    #: What the file said of the equation, for a result that was loaded.
    signature: EquationSignature | None = None

    @property
    def dim(self) -> int:
        return self.path.dim

    def _equation(self, purpose: str) -> Equation:
        if self.problem is None:
            raise ValueError(f"{purpose} needs the equation: call dw.load(path, problem=...)")
        return self.problem
