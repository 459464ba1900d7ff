"""One pass from the start to t1, as it is kept for the next pass and for a checkpoint."""

from typing import NamedTuple

import numpy as np

from driftwell.matching.networks.field import Field
from driftwell.matching.paths.flow import Flow


class Sweep(NamedTuple):
    """A flow, the length that each window should have had, and the training `steps` of each."""

    flow: Flow
    lengths: tuple[float, ...]
    steps: int

    @property
    def first_field(self) -> Field | None:
        return next((w.field.trainable() for w in self.flow.windows if w.field), None)

    def length_at(self, t: float) -> float:
        return self.lengths[np.searchsorted(self.flow.error.times[1:], t, side="right")]

    def windows_after(self, t: float) -> float:
        """Counts the trained windows that a sweep with these lengths needs from t on."""
        return sum(
            max(0.0, window.span.end - max(t, window.span.start)) / length
            for window, length in zip(self.flow.windows, self.lengths, strict=True)
            if window.field is not None
        )
