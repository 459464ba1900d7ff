"""How a run ends: its status, the warning for a shortfall and the error for a failure."""

import contextlib
import sys
import warnings
from pathlib import Path
from typing import Any, Literal

Status = Literal["converged", "stalled", "time_limit", "interrupted"]


class AccuracyWarning(UserWarning):
    """A run ended short of its tolerance. The result is the best state that it reached."""


class SolveError(RuntimeError):
    """A run diverged or is unusable. `partial` holds what was computed, or None."""

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial


def warn_of_shortfall(message: str) -> None:
    """Points at the user's own line, however deep in the package the call is."""
    inside, level = (str(Path(__file__).parents[1]), contextlib.__file__), 2
    while sys._getframe(level - 1).f_code.co_filename.startswith(inside):
        if sys._getframe(level - 1).f_back is None:
            break
        level += 1
    warnings.warn(message, AccuracyWarning, stacklevel=level)
