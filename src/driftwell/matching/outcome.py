"""All that a solution consists of, apart from its equation."""

from dataclasses import dataclass

from driftwell.core.errors import Status
from driftwell.matching.error.residual_integral import Error
from driftwell.matching.paths.flow import Flow
from driftwell.solution.signature import Probe


@dataclass(frozen=True, repr=False, eq=False)
class Outcome:
    flow: Flow
    status: Status
    error: Error
    tol: float
    steps: int
    seconds: float
    names: tuple[str, ...]
    #: What its file said of the equation, if it was loaded.
    probe: Probe | None = None

    @property
    def dim(self) -> int:
        return self.flow.dim

    @property
    def t0(self) -> float:
        """The earliest time at which the density holds."""
        return self.flow.start.time

    @property
    def t1(self) -> float:
        return self.flow.end

    def summary(self) -> str:
        kind = "estimated error" if self.error.kl_bound is None else "KL bound"
        return (
            f"{self.status} in {self.seconds:.1f} s: "
            f"{kind} {self.error.figure:.2g} (tol {self.tol:.2g})"
        )
