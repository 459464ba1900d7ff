"""Defines how a run ends: its status, the warning for a shortfall and the error for a failure."""

import contextlib
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, Literal

# A passage's relative error is that of a probability plus this.
LEAST_CHANCE = 1e-3

Status = Literal["converged", "stalled", "time_limit", "interrupted"]


class AccuracyWarning(UserWarning):
    """A run ended short of its tolerance. The result is the best state that it reached."""


class SolveError(RuntimeError):
    """A run diverged or is unusable. `partial` holds what was computed, or None."""

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial


def warn_of_shortfall(message: str) -> None:
    """Warns at the user's own line, however deep in the package the call is."""
    inside = str(Path(__file__).parents[1]), contextlib.__file__
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((depth for depth, file in enumerate(files, 1) if not file.startswith(inside)), 1)
    warnings.warn(message, AccuracyWarning, stacklevel=level)
