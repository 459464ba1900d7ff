"""How a run ends: its status, the warning for a shortfall and the error for a failure."""

from typing import Any, Literal

Status = Literal["converged", "stalled", "time_limit", "interrupted"]


class AccuracyWarning(UserWarning):
    """A run ended short of its tolerance. The result is the best state that it reached."""


class SolveError(RuntimeError):
    """A run diverged or is unusable. `partial` holds what was computed, or None."""

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial
