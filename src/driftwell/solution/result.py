"""The data that a `Solution` and a `Law` hold, and that a file stores."""

from dataclasses import dataclass

from driftwell.core.errors import Status
from driftwell.equations.base import Equation
from driftwell.solution.error import Error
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
    #: Sentences on what `error` may have missed. Any of them rules out "converged".
    doubts: tuple[str, ...] = ()

    @property
    def dim(self) -> int:
        """The number of variables."""
        return self.path.dim

    @property
    def loses_mass(self) -> bool:
        """Whether a wall absorbs, or there is killing."""
        return self.path.loses_mass

    @property
    def error(self) -> Error:
        """The distance from the truth, as `error.kl_bound` and `error.estimate`."""
        return self.path.error

    def summary(self) -> str:
        """Returns one line with the status, the time taken and the error."""
        bound = "" if self.error.kl_bound is None else f"KL bound {self.error.kl_bound:.2g}, "
        return (
            f"{self.status} in {self.seconds:.1f} s: "
            f"{bound}estimated error {self.error.estimate:.2g} (tol {self.tol:.2g})"
        )

    def _equation(self, purpose: str) -> Equation:
        if self.problem is None:
            raise ValueError(f"{purpose} needs the equation: call dw.load(path, problem=...)")
        return self.problem

    def _require_all_mass(self, purpose: str) -> None:
        if self.path.loses_mass:
            raise ValueError(f"{purpose} needs an equation with no killing and no absorbing wall")
